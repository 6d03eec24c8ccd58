// Makes the manifest of a program on the host, with the libraries that its guest will load.
#pragma once

#include <filesystem>
#include <vector>

#include "policies/ghost/code/manifest.h"
#include "tools/keys/elf_file.h"

namespace tools::keys {

struct LibrarySearch {
  // A copy of the guest's files. Without one, the nearest folder above the program that holds its
  // interpreter, which may be the host's own root.
  std::filesystem::path root = {};
  std::vector<std::filesystem::path> preloads = {};
  std::vector<std::filesystem::path> libraries = {};  // that are opened later, or lie elsewhere
};

policies::ghost::TrustedFile describe(const ElfFile& file, policies::ghost::TrustedFile::Role role);
// Throws InputError if a library is missing.
policies::ghost::Manifest describe(const ElfFile& program, const LibrarySearch& search);

}  // namespace tools::keys
