// Reads the kernel's list of modules. It is hostile: the guest can falsify a name, but cannot make
// the search run long. Without types, the fields are found by what they hold.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "monitors/guest_os.h"

namespace monitors::linux_guest {

class Modules {
 public:
  explicit Modules(const Kernel& kernel);

  std::vector<LoadedModule> list(const AddressSpace& space) const;
  LoadedModule describe(const AddressSpace& space, sva::Virtual module) const;
  // While a module's init function runs, the table has its init symbols too.
  std::optional<ElfSymbols> symbols_of(const AddressSpace& space, sva::Virtual module) const;

 private:
  // Where a module keeps the bounds of one of its allocations.
  struct RegionFields {
    std::uint64_t base;
    std::uint64_t size;
  };

  static std::vector<RegionFields> find_regions(const Kernel& kernel);
  std::vector<sva::VirtualRange> regions_of(const AddressSpace& space, sva::Virtual module) const;

  std::optional<sva::Virtual> list_head_;
  // Offsets in struct module.
  std::uint64_t link_;
  std::uint64_t name_;
  std::optional<Field> kallsyms_;
  std::vector<RegionFields> regions_;
};

}  // namespace monitors::linux_guest
