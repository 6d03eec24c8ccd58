// A copy of some bytes, scattered over an address space.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "policies/ghost/regions.h"
#include "sva/state.h"

namespace policies::ghost {

class WrittenBytes {
 public:
  std::optional<std::byte> at(sva::Virtual address) const {
    const auto line = lines_.find(line_of(address));
    if (line == lines_.end() || (line->second.present & bit_of(address)) == 0) return std::nullopt;
    return line->second.bytes[address.value() % kLineSize];
  }

  void write(sva::Virtual address, std::span<const std::byte> data) {
    Line* line = nullptr;
    for (const std::byte byte : data) {
      if (line == nullptr || address == line_of(address)) line = &lines_[line_of(address)];
      line->bytes[address.value() % kLineSize] = byte;
      line->present |= bit_of(address);
      address = address + 1;
    }
  }

  void erase(sva::VirtualRange range) {
    for (auto& [first, line] : entries_in(lines_, between(line_of(range.first), end_of(range)))) {
      for (std::uint64_t offset = 0; offset < kLineSize; ++offset) {
        if (range.contains(first + offset)) line.present &= ~bit_of(first + offset);
      }
    }
  }

  void visit(sva::StateVisitor& visitor) { visit_map(visitor, "written bytes", lines_); }

 private:
  static constexpr std::uint64_t kLineSize = 64;
  struct Line {
    std::uint64_t present = 0;
    std::array<std::byte, kLineSize> bytes = {};
  };

  static sva::Virtual line_of(sva::Virtual address) {
    return address - (address.value() % kLineSize);
  }
  static std::uint64_t bit_of(sva::Virtual address) {
    return std::uint64_t{1} << (address.value() % kLineSize);
  }

  std::map<sva::Virtual, Line> lines_;
};

}  // namespace policies::ghost
