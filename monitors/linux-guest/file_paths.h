// Names an open file by walking up its folders and mounts. They are hostile, so the walk is
// bounded.
#pragma once

#include <cstdint>
#include <string>

#include "monitors/kernel.h"

namespace monitors::linux_guest {

class FilePaths {
 public:
  // Throws sva::CannotArm if the kernel lacks its types.
  explicit FilePaths(const Kernel& kernel);

  // `file` is a struct file.
  std::string path_of(const AddressSpace& space, sva::Virtual file) const;

 private:
  // Offsets.
  std::uint64_t files_mount_, files_entry_;
  std::uint64_t entrys_parent_, entrys_name_;
  std::uint64_t mounts_public_part_, mounts_root_, mounts_parent_, mounts_point_;
};

}  // namespace monitors::linux_guest
