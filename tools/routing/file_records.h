// The host's half of the private files: a record of each, in the folder of `--state`. Failures
// throw InputError.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "policies/routing/sealed_file.h"
#include "tools/keys/state_folder.h"

namespace tools {

class FileRecords {
 public:
  using Record = policies::routing::Record;

  // An empty path is the default.
  explicit FileRecords(const std::filesystem::path& state);

  // Each `path` is a normal one, in the guest.
  bool has(std::string_view path) const;
  Record look_up(std::string_view path) const;
  // Whole or not at all, and on the host's disk when it returns.
  void keep(std::string_view path, const Record& record) const;
  std::vector<std::string> paths() const;

  // What the guest's file is to hold, and the reverse. The first records nothing yet.
  std::string sealed(std::string_view contents) const;
  std::string unsealed(const std::string& path, std::string_view stored) const;

 private:
  std::filesystem::path file_for(std::string_view path) const;
  sva::Key key() const;

  keys::StateFolder state_;
  std::filesystem::path folder_;
};

}  // namespace tools
