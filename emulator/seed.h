// The source of all the randomness that a guest sees.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace emulator {

struct Seed {
  std::array<std::uint8_t, 32> bytes = {};

  static Seed from_host();
  static Seed from_number(std::uint64_t number);
  // Takes what `hex` gives, or throws InputError.
  static Seed from_hex(std::string_view text);
  // 64 digits. A seed made from a number reads as that number.
  std::string hex() const;

  bool operator==(const Seed&) const = default;
};

}  // namespace emulator
