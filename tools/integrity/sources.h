// Hashes the files that a guest will be made of. Failures throw InputError.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "emulator/bytes.h"
#include "sva/files.h"

namespace tools {

struct HashedFile {
  std::string name;  // in the guest, as far as can be told
  emulator::Bytes digest;
};

// In order, without following symbolic links below it. A file stands for itself.
std::vector<std::filesystem::path> regular_files_in(const std::filesystem::path& top);
emulator::Bytes hash_file(const std::filesystem::path& file, sva::Algorithm algorithm);

// Of the regular files in a folder and all below it, or in a Debian package, or of any other file
// itself. Symbolic links within a source are not followed. A compressed module comes twice, as it
// may reach the kernel packed or unpacked.
void hash_files_in(const std::filesystem::path& source, sva::Algorithm algorithm,
                   const std::function<void(const HashedFile&)>& take);

}  // namespace tools
