// Names addresses in loaded modules, from the kernel's own list and the modules' symbol tables.
// Both are hostile: the guest can falsify a name, but cannot make the search run long.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "monitors/linux-guest/kernel.h"

namespace monitors::linux_guest {

class Modules {
 public:
  explicit Modules(const Kernel& kernel);  // may throw UnsupportedKernel

  // "symbol+0x12 [module]", "[module]" where it has no symbol, or empty.
  std::string name_of(const AddressSpace& space, sva::Virtual address) const;

 private:
  // Where a module keeps the bounds of one of its allocations.
  struct RegionFields {
    std::uint64_t base;
    std::uint64_t size;
  };

  static std::vector<RegionFields> find_regions(const Kernel& kernel);
  std::optional<sva::VirtualRange> region_around(const AddressSpace& space, sva::Virtual module,
                                                 sva::Virtual address) const;
  std::optional<std::string> symbol_in(const AddressSpace& space, sva::Virtual module,
                                       sva::VirtualRange region, sva::Virtual address) const;

  sva::Virtual list_head_;
  // Offsets in struct module.
  std::uint64_t link_;
  std::uint64_t name_;
  std::uint64_t kallsyms_;
  std::vector<RegionFields> regions_;
  // Offsets in struct mod_kallsyms.
  std::uint64_t symbols_;
  std::uint64_t symbol_count_;
  std::uint64_t strings_;
};

}  // namespace monitors::linux_guest
