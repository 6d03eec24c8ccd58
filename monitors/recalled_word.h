// One word of the kernel's that is read at every system call. Its walk is made again only when an
// entry that it used has changed, so the result is always that of a walk.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "monitors/address_space.h"

namespace monitors {

class RecalledWord {
 public:
  explicit RecalledWord(const PhysicalMemory& memory) : memory_(memory) {}

  // `space_of` gives the address space, and must go by the registers alone.
  template <typename SpaceOf>
  std::optional<std::uint64_t> read(const cpu::Registers& registers, sva::Virtual address,
                                    SpaceOf space_of) {
    const Key key = {address,       registers.cr0,  registers.cr3,
                     registers.cr4, registers.efer, registers.in_vmx_guest};
    std::uint64_t word = 0;
    if (key == key_ && recall(word)) return word;
    key_ = key;
    return walk(space_of(registers), address);
  }

 private:
  struct Key {
    sva::Virtual address;
    std::uint64_t cr0, cr3, cr4, efer;
    bool in_vmx_guest;

    bool operator==(const Key&) const = default;
  };
  struct Entry {
    sva::Physical place;
    std::uint64_t value = 0;
  };
  class Recorder;

  bool recall(std::uint64_t& word) const {
    for (std::size_t index = 0; index < count_; ++index) {
      if (!memory_.read_word(entries_[index].place, word) || word != entries_[index].value) {
        return false;
      }
    }
    return place_ && memory_.read_word(*place_, word);
  }
  std::optional<std::uint64_t> walk(const AddressSpace& space, sva::Virtual address);

  const PhysicalMemory& memory_;
  Key key_ = {};
  std::optional<sva::Physical> place_;  // nothing unless the entries tell all
  std::size_t count_ = 0;
  std::array<Entry, 10> entries_ = {};  // of two roots, with five levels each
};

}  // namespace monitors
