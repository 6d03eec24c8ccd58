// Numbers and addresses as the details of violations have them.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <string>

#include "sva/policy.h"

namespace sva {

inline std::string in_hex(std::uint64_t number) {
  std::array<char, 16> digits = {};
  char* end = std::to_chars(digits.begin(), digits.end(), number, 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

// By its symbol, or else in hex.
inline std::string place(const Guest& guest, Virtual address) {
  const std::string name = guest.name_of(address);
  return name.empty() ? in_hex(address.value()) : name;
}

}  // namespace sva
