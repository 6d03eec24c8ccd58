// The host's files. What cannot be read or written throws InputError, naming file and cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tools {

void require_readable_file(const std::filesystem::path& file);
std::string read_file(const std::filesystem::path& file);
void write_file(const std::filesystem::path& file, std::string_view contents);

// The demo guest's folder and the demos' folder, in the build tree or where they were installed.
std::filesystem::path demo_guest_folder();
std::filesystem::path demos_folder();

// A private temporary folder, removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace tools
