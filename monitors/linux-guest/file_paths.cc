#include "monitors/linux-guest/file_paths.h"

namespace monitors::linux_guest {
namespace {

constexpr std::size_t kLongestPath = 4096;
constexpr std::size_t kLongestName = 255;

}  // namespace

FilePaths::FilePaths(const Kernel& kernel)
    : files_mount_(kernel.offset("file", "f_path.mnt")),
      files_entry_(kernel.offset("file", "f_path.dentry")),
      entrys_parent_(kernel.offset("dentry", "d_parent")),
      entrys_name_(kernel.offset("dentry", "d_name.name")),
      mounts_public_part_(kernel.offset("mount", "mnt")),
      mounts_root_(kernel.offset("mount", "mnt.mnt_root")),
      mounts_parent_(kernel.offset("mount", "mnt_parent")),
      mounts_point_(kernel.offset("mount", "mnt_mountpoint")) {}

std::string FilePaths::path_of(const AddressSpace& space, sva::Virtual file) const {
  const auto at = [&](sva::Virtual address) {
    return space.read<sva::Virtual>(address).value_or(sva::Virtual());
  };
  sva::Virtual mount = at(file + files_mount_) - mounts_public_part_;
  sva::Virtual entry = at(file + files_entry_);
  std::string path;
  for (std::size_t steps = 0; steps < kLongestPath && path.size() < kLongestPath; ++steps) {
    if (entry == at(mount + mounts_root_)) {
      const sva::Virtual parent = at(mount + mounts_parent_);
      if (parent == mount) break;
      entry = at(mount + mounts_point_);
      mount = parent;
      continue;
    }
    path.insert(0, "/" + space.read_text(at(entry + entrys_name_), kLongestName).value_or("?"));
    const sva::Virtual parent = at(entry + entrys_parent_);
    if (parent == entry) break;  // as for a memfd
    entry = parent;
  }
  return path.empty() ? "/" : path;
}

}  // namespace monitors::linux_guest
