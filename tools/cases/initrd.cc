#include "tools/cases/initrd.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cstddef>
#include <set>
#include <string_view>

namespace tools {
namespace {

namespace fs = std::filesystem;

void pad(std::string& archive) {
  archive.append((4 - archive.size() % 4) % 4, '\0');
}

// The "newc" format. Owners, times, inodes and devices are all zero.
void append_entry(std::string& archive, std::string_view name, std::size_t mode,
                  std::string_view contents) {
  pad(archive);
  archive += fmt::format(
      "070701{0:08x}{1:08x}{0:08x}{0:08x}{2:08x}{0:08x}{3:08x}{0:08x}{0:08x}{0:08x}{0:08x}{4:08x}"
      "{0:08x}",
      0, mode, 1, contents.size(), name.size() + 1);
  archive.append(name).push_back('\0');
  pad(archive);
  archive += contents;
}

std::string folders_for(const std::vector<GuestFile>& files) {
  std::set<fs::path> folders;  // parents sort first
  for (const GuestFile& file : files) {
    for (fs::path folder = file.path.relative_path().parent_path(); !folder.empty();
         folder = folder.parent_path()) {
      folders.insert(folder);
    }
  }
  std::string archive;
  for (const fs::path& folder : folders) {
    // Without the final slash, Linux would replace a link such as /bin with an empty folder.
    append_entry(archive, folder.string() + "/", S_IFDIR | (folder == "tmp" ? 01777U : 0755U), "");
  }
  return archive;
}

}  // namespace

void append_files(std::string& initrd, const std::vector<GuestFile>& files) {
  pad(initrd);
  initrd += folders_for(files);
  for (const GuestFile& file : files) {
    append_entry(initrd, file.path.relative_path().string(),
                 S_IFREG | static_cast<std::size_t>(file.permissions), file.contents);
  }
  append_entry(initrd, "TRAILER!!!", 0, "");
}

}  // namespace tools
