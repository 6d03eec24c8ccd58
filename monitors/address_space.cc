#include "monitors/address_space.h"

#include <algorithm>
#include <array>

namespace monitors {
namespace {

constexpr std::uint64_t kCr0Paging = std::uint64_t{1} << 31;
constexpr std::uint64_t kCr4FiveLevels = std::uint64_t{1} << 12;
constexpr std::uint64_t kEferLongModeActive = std::uint64_t{1} << 10;

constexpr std::uint64_t kPresent = std::uint64_t{1} << 0;
constexpr std::uint64_t kWritable = std::uint64_t{1} << 1;
constexpr std::uint64_t kNoExecute = std::uint64_t{1} << 63;
constexpr std::uint64_t kDirty = std::uint64_t{1} << 6;
constexpr std::uint64_t kLargePage = std::uint64_t{1} << 7;
constexpr std::uint64_t kFrameBits = 0x000f'ffff'ffff'f000;
constexpr unsigned kIndexBits = 9;
constexpr unsigned kHighestLeafLevel = 3;  // 1 GiB pages

// How many low bits of an address one entry of this level covers. Page tables are level 1.
constexpr unsigned bits_below(unsigned level) {
  return cpu::kPageShift + (kIndexBits * (level - 1));
}

bool is_canonical(sva::Virtual address, unsigned levels) {
  const std::int64_t top =
      static_cast<std::int64_t>(address.value()) >> (bits_below(levels + 1) - 1);
  return top == 0 || top == -1;
}

AddressSpace::Paging paging_of(const cpu::Registers& registers) {
  using enum AddressSpace::Paging;
  if ((registers.cr0 & kCr0Paging) == 0) {
    return kOff;
  }
  if ((registers.efer & kEferLongModeActive) == 0) {
    return kLegacy;
  }
  return (registers.cr4 & kCr4FiveLevels) != 0 ? kFiveLevel : kFourLevel;
}

}  // namespace

sva::Physical root_of(std::uint64_t cr3) {
  return sva::Physical(cr3 & kFrameBits);
}

AddressSpace::AddressSpace(const PhysicalMemory& memory, Paging paging, sva::Physical root)
    : memory_(&memory), paging_(paging), root_(root) {}

AddressSpace::AddressSpace(const PhysicalMemory& memory, const cpu::Registers& registers)
    : AddressSpace(memory, paging_of(registers), root_of(registers.cr3)) {}

AddressSpace AddressSpace::with_kernel_root(sva::Physical root) const {
  AddressSpace space = *this;
  space.kernel_root_ = root;
  return space;
}

AddressSpace AddressSpace::through(const PhysicalMemory& memory) const {
  AddressSpace space = *this;
  space.memory_ = &memory;
  return space;
}

std::optional<sva::Physical> AddressSpace::translate(sva::Virtual address) const {
  const auto mapping = look_up(address);
  return mapping ? std::optional(mapping->address) : std::nullopt;
}

std::optional<Rights> AddressSpace::rights(sva::Virtual address) const {
  const auto mapping = look_up(address);
  return mapping ? std::optional(mapping->rights) : std::nullopt;
}

bool AddressSpace::has_tables_for(sva::Virtual address) const {
  return look_up(address, 2).has_value();
}

std::optional<AddressSpace::Mapping> AddressSpace::look_up(sva::Virtual address,
                                                           unsigned last_level) const {
  if (paging_ == Paging::kOff) {
    return Mapping{.address = sva::Physical(address.value()), .rights = {}};
  }
  if (paging_ == Paging::kLegacy) {
    return std::nullopt;
  }
  const auto mapping = walk(root_, address, last_level);
  if (!mapping && kernel_root_ && in_upper_half(address)) {
    return walk(*kernel_root_, address, last_level);
  }
  return mapping;
}

std::optional<AddressSpace::Mapping> AddressSpace::walk(sva::Physical root, sva::Virtual address,
                                                        unsigned last_level) const {
  const unsigned levels = paging_ == Paging::kFiveLevel ? 5 : 4;
  if (!is_canonical(address, levels)) {
    return std::nullopt;
  }
  sva::Physical table = root;
  Rights rights;
  for (unsigned level = levels;; --level) {
    const std::uint64_t index = (address.value() >> bits_below(level)) % (1U << kIndexBits);
    std::uint64_t entry = 0;
    if (!memory_->read_word(table + (index * sizeof entry), entry) || (entry & kPresent) == 0) {
      return std::nullopt;
    }
    rights.writable = rights.writable && (entry & kWritable) != 0;
    rights.executable = rights.executable && (entry & kNoExecute) == 0;
    if (level == last_level || (entry & kLargePage) != 0) {
      if (level > kHighestLeafLevel) {
        return std::nullopt;
      }
      const std::uint64_t offset_bits = (std::uint64_t{1} << bits_below(level)) - 1;
      return Mapping{.address = sva::Physical((entry & kFrameBits & ~offset_bits) |
                                              (address.value() & offset_bits)),
                     .rights = rights,
                     .is_dirty = (entry & kDirty) != 0};
    }
    table = sva::Physical(entry & kFrameBits);
  }
}

std::optional<std::uint64_t> AddressSpace::word_at(sva::Virtual aligned) const {
  const auto physical = translate(aligned);
  std::uint64_t word = 0;
  return physical && memory_->read_word(*physical, word) ? std::optional(word) : std::nullopt;
}

bool AddressSpace::read(sva::Virtual address, std::span<std::byte> data) const {
  while (!data.empty()) {
    const std::size_t size = std::min(data.size(), sva::kPageSize - address.page_offset());
    const auto physical = translate(address);
    if (!physical || !memory_->read(*physical, data.first(size))) {
      return false;
    }
    address = address + size;
    data = data.subspan(size);
  }
  return true;
}

std::vector<std::byte> AddressSpace::copy_while_mapped(sva::Virtual first,
                                                       std::size_t limit) const {
  std::vector<std::byte> copy;
  copy.reserve(limit);
  std::array<std::byte, sva::kPageSize> page = {};
  while (copy.size() < limit && read(first + copy.size(), page)) {
    copy.insert(copy.end(), page.begin(), page.end());
  }
  return copy;
}

std::optional<std::string> AddressSpace::read_text(sva::Virtual address, std::size_t limit) const {
  std::string text;
  // A page at a time, because the page after the NUL need not be mapped.
  while (text.size() < limit) {
    const sva::Virtual next = address + text.size();
    std::string piece(std::min(limit - text.size(), sva::kPageSize - next.page_offset()), '\0');
    if (!read(next, std::as_writable_bytes(std::span(piece)))) {
      return std::nullopt;
    }
    const std::size_t end = piece.find('\0');
    text.append(piece, 0, end);
    if (end != std::string::npos) {
      break;
    }
  }
  return text;
}

}  // namespace monitors
