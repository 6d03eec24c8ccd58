#include "emulator/seed.h"

#include <fmt/format.h>
#include <openssl/rand.h>

#include <charconv>
#include <cstddef>
#include <stdexcept>

#include "emulator/input_error.h"

namespace emulator {

Seed Seed::from_host() {
  Seed seed;
  if (RAND_bytes(seed.bytes.data(), static_cast<int>(seed.bytes.size())) != 1) {
    throw std::runtime_error("the host gave no random bytes for the seed");
  }
  return seed;
}

Seed Seed::from_number(std::uint64_t number) {
  return from_hex(fmt::format("{:064x}", number));
}

Seed Seed::from_hex(std::string_view text) {
  Seed seed;
  bool valid = text.size() == 2 * seed.bytes.size();
  for (std::size_t i = 0; valid && i < seed.bytes.size(); ++i) {
    const char* digits = &text[2 * i];
    valid = std::from_chars(digits, digits + 2, seed.bytes[i], 16).ptr == digits + 2;
  }
  if (!valid) {
    throw InputError("a seed must have 64 hexadecimal digits");
  }
  return seed;
}

std::string Seed::hex() const {
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

}  // namespace emulator
