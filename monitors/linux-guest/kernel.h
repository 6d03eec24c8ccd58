// What a Linux kernel says about itself, copied out early in the trusted boot: its symbols, its
// types, and where it was loaded. Nothing that the guest does later changes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/btf_types.h"
#include "monitors/symbol_table.h"
#include "sva/policy.h"

namespace monitors::linux_guest {

// The message finishes the sentence "The policy could not arm: ...".
class UnsupportedKernel : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Kernel {
 public:
  // Nothing unless the code at `system_call_entry` belongs to a Linux kernel with kallsyms.
  static std::optional<Kernel> discover(const AddressSpace& space, sva::Virtual system_call_entry);

  const SymbolTable& symbols() const { return symbols_; }
  // For an address in the kernel's image, which is contiguous in physical memory.
  sva::Physical physical(sva::Virtual address) const {
    return physical_entry_ + (address - entry_);
  }
  std::optional<Field> field(std::string_view structure, std::string_view path) const;

  // These throw UnsupportedKernel if the kernel lacks what is asked for.
  const BtfTypes& types() const;
  sva::Virtual symbol(std::string_view name) const;
  std::uint64_t offset(std::string_view structure, std::string_view path) const;
  // From one symbol up to another.
  sva::VirtualRange section(std::string_view first, std::string_view end) const;

  void visit(sva::StateVisitor& visitor);

 private:
  SymbolTable symbols_;
  std::vector<std::byte> btf_;
  std::optional<BtfTypes> types_;
  sva::Virtual entry_;
  sva::Physical physical_entry_;
};

}  // namespace monitors::linux_guest
