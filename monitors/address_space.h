// Reads guest memory through the guest's own page tables, without side effects: no TLB entry, no
// accessed bit, no fault. The tables are hostile, and a walk reads five entries at most.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/processors.h"
#include "sva/policy.h"

namespace monitors {

class PhysicalMemory {
 public:
  virtual ~PhysicalMemory() = default;

  // False unless all the bytes are RAM. They may cross pages.
  virtual bool read(sva::Physical address, std::span<std::byte> data) const = 0;

  // The same for an entry of a page table, which every walk needs several of.
  bool read_word(sva::Physical address, std::uint64_t& word) const {
    const std::byte* place = place_of_word(address);
    if (place == nullptr) return read(address, std::as_writable_bytes(std::span(&word, 1)));
    std::memcpy(&word, place, sizeof word);
    return true;
  }

  // Where that entry stays for as long as this object does. Null for some that can be read.
  const std::byte* place_of_word(sva::Physical address) const {
    const bool is_low = address.value() < low_ram_.size() &&
                        low_ram_.size() - address.value() >= sizeof(std::uint64_t);
    return is_low ? &low_ram_[address.value()] : nullptr;
  }

 protected:
  // Live memory from address 0, which then needs no call.
  void set_low_ram(std::span<const std::byte> bytes) { low_ram_ = bytes; }

 private:
  std::span<const std::byte> low_ram_;
};

// The top-level table that a value of CR3 names.
sva::Physical root_of(std::uint64_t cr3);

constexpr bool in_upper_half(sva::Virtual address) {
  return address.value() >> 63 != 0;
}

struct Rights {
  bool writable = true;
  bool executable = true;

  bool operator==(const Rights&) const = default;
};

class AddressSpace {
 public:
  enum class Paging : std::uint8_t { kOff, kLegacy, kFourLevel, kFiveLevel };

  struct Mapping {
    sva::Physical address;
    Rights rights;
    bool is_dirty = false;
  };

  // Legacy (32-bit) paging is not understood: it maps nothing.
  AddressSpace(const PhysicalMemory& memory, Paging paging, sva::Physical root);
  AddressSpace(const PhysicalMemory& memory, const cpu::Registers& registers);

  // The same space, but upper-half addresses that it lacks are looked up under `root`. That is how
  // to see the kernel from a user-mode root under page-table isolation.
  AddressSpace with_kernel_root(sva::Physical root) const;
  // The same space, with its tables and all else read from there.
  AddressSpace through(const PhysicalMemory& memory) const;

  std::optional<Mapping> look_up(sva::Virtual address, unsigned last_level = 1) const;
  std::optional<sva::Physical> translate(sva::Virtual address) const;
  std::optional<Rights> rights(sva::Virtual address) const;
  // False if nothing in the same 2 MiB can be mapped.
  bool has_tables_for(sva::Virtual address) const;
  bool read(sva::Virtual address, std::span<std::byte> data) const;
  // Up to the first NUL, or `limit` bytes.
  std::optional<std::string> read_text(sva::Virtual address, std::size_t limit) const;

  // Whole pages from `first`, up to the first that is not mapped or `limit` bytes.
  std::vector<std::byte> copy_while_mapped(sva::Virtual first, std::size_t limit) const;

  template <typename T>
  std::optional<T> read(sva::Virtual address) const {
    T value{};
    // Most fields lie within one word, which is far quicker to read than any other run of bytes.
    if (const std::size_t skipped = address.value() % sizeof(std::uint64_t);
        skipped + sizeof value <= sizeof(std::uint64_t)) {
      const auto word = word_at(sva::Virtual(address.value() - skipped));
      if (!word) return std::nullopt;
      const std::uint64_t rest = *word >> (8 * skipped);
      std::memcpy(static_cast<void*>(&value), &rest, std::min(sizeof value, sizeof rest));
      return value;
    }
    if (!read(address, std::as_writable_bytes(std::span(&value, 1)))) {
      return std::nullopt;
    }
    return value;
  }

 private:
  std::optional<std::uint64_t> word_at(sva::Virtual aligned) const;
  std::optional<Mapping> walk(sva::Physical root, sva::Virtual address, unsigned last_level) const;

  const PhysicalMemory* memory_;
  Paging paging_;
  sva::Physical root_;
  std::optional<sva::Physical> kernel_root_;
};

}  // namespace monitors
