// One word of the kernel's that is read at every system call. Its walk is made again only when an
// entry that it used has changed, so the result is always that of a walk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "monitors/address_space.h"

namespace monitors {

class RecalledWord {
 public:
  explicit RecalledWord(const PhysicalMemory& memory) : memory_(memory) {}

  // `space_of` gives the address space, and must go by the registers alone.
  template <typename SpaceOf>
  std::optional<std::uint64_t> read(const cpu::Registers& registers, sva::Virtual address,
                                    SpaceOf space_of) {
    if (address == address_ && has_same_paging(registers) && has_same_entries()) {
      return word_at(place_);
    }
    address_ = address;
    registers_ = registers;
    return walk(space_of(registers));
  }

 private:
  struct Entry {
    const std::byte* place = nullptr;
    std::uint64_t value = 0;
  };
  class Recorder;

  static std::uint64_t word_at(const std::byte* place) {
    std::uint64_t word = 0;
    std::memcpy(&word, place, sizeof word);
    return word;
  }
  bool has_same_paging(const cpu::Registers& now) const {
    return now.cr3 == registers_.cr3 && now.cr0 == registers_.cr0 && now.cr4 == registers_.cr4 &&
           now.efer == registers_.efer && now.in_vmx_guest == registers_.in_vmx_guest;
  }
  bool has_same_entries() const {
    for (const Entry& entry : entries_) {
      if (word_at(entry.place) != entry.value) return false;
    }
    return place_ != nullptr;
  }
  std::optional<std::uint64_t> walk(const AddressSpace& space);

  const PhysicalMemory& memory_;
  sva::Virtual address_;
  const std::byte* place_ = nullptr;  // null unless the entries tell all
  std::vector<Entry> entries_;
  cpu::Registers registers_ = {};
};

}  // namespace monitors
