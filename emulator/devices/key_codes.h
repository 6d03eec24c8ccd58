// From what a terminal sends to what a US keyboard would.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace emulator {

inline constexpr std::size_t kLongestKey = 8;  // bytes from a terminal

enum class ScanCodeSet : std::uint8_t { kOne = 1, kTwo = 2 };

// Whether these bytes start an escape sequence without ending it.
bool is_unfinished_key(std::string_view typed);
// Presses and releases the key, with Shift or Ctrl if need be. Nothing if there is no such key.
std::vector<std::uint8_t> scan_codes(std::string_view typed, ScanCodeSet set);

}  // namespace emulator
