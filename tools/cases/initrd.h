// Adds files to an initrd. Linux unpacks one archive after another, so the original, compressed or
// not, is left as it is.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tools {

struct GuestFile {
  std::filesystem::path path;  // absolute and normal
  std::filesystem::perms permissions = {};
  std::string contents;
};

// Appends a cpio archive of the files and the folders that lead to them. Equal inputs give equal
// bytes.
void append_files(std::string& initrd, const std::vector<GuestFile>& files);

}  // namespace tools
