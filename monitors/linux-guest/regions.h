// Describes Linux's image and modules for the kernel map: their functions, and the sites that the
// kernel's own tables list for jump labels, static calls and ftrace.
#pragma once

#include <vector>

#include "monitors/frames/kernel_map.h"
#include "monitors/guest_os.h"

namespace monitors::linux_guest {

// Before the table of ftrace's sites is freed with the rest of the boot's data. Both may throw
// sva::CannotArm.
Region image_code(const Kernel& kernel, const AddressSpace& space);
Region image_read_only_data(const Kernel& kernel);

class ModuleRegions {
 public:
  explicit ModuleRegions(const Kernel& kernel);

  // Without the kernel's types, a module's sites are unknown, and its code is left unguarded.
  bool knows_sites() const { return !parts_.empty(); }
  // Once the loader has finished with it. What stays writable until its init function returns is
  // not guarded.
  std::vector<Region> describe(const AddressSpace& space, const LoadedModule& module,
                               const std::vector<Symbol>& symbols) const;

 private:
  // Offsets in struct module of an allocation's address, and of where a part starts and ends in it.
  struct Part {
    std::uint64_t base;
    std::optional<std::uint64_t> start;
    std::uint64_t end;
    sva::FrameType type;
    bool is_guarded;
  };
  struct TableFields {
    std::optional<Field> first;
    std::optional<Field> count;
  };

  static std::vector<Part> find_parts(const Kernel& kernel);
  std::vector<Region> split(const AddressSpace& space, const LoadedModule& module) const;

  std::vector<Part> parts_;
  TableFields jump_labels_;
  TableFields static_calls_;
  TableFields traced_calls_;
};

}  // namespace monitors::linux_guest
