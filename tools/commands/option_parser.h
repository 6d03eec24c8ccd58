// CLI11 behind a small interface: it is slow to compile, and its errors need rewording.
//
// A `Take` is given an option's text, and throws InputError if that will not do.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace tools {

class OptionParser {
 public:
  using Take = std::function<void(const std::string&)>;

  OptionParser(const std::string& command, const std::string& description,
               const std::string& footer);
  ~OptionParser();

  void flag(const std::string& name, const std::string& help, bool& given);
  // If it is given twice, the last counts.
  void option(const std::string& name, const std::string& value_name, const std::string& help,
              const Take& take);
  void path_option(const std::string& name, const std::string& help, std::filesystem::path& path);
  void repeated_option(const std::string& name, const std::string& value_name,
                       const std::string& help, std::vector<std::string>& values);
  void repeated_option(const std::string& name, const std::string& value_name,
                       const std::string& help, const Take& take);
  void repeated_path_option(const std::string& name, const std::string& help,
                            std::vector<std::filesystem::path>& paths);
  void operands(const std::string& name, const std::string& help, std::vector<std::string>& values);

  // False if help was asked for, and has been printed. Throws InputError.
  bool parse(const std::vector<std::string>& arguments);
  bool given(const std::string& name) const;

 private:
  void refuse_extras() const;

  std::unique_ptr<CLI::App> app_;
};

}  // namespace tools
