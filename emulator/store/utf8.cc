#include "emulator/store/utf8.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstddef>

namespace emulator::store {
namespace {

// Of the character at the front, or 0 if there is none.
std::size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return lead == 0 ? 0 : 1;
  if (length == 1 || length > 4 || length > bytes.size()) return 0;

  char32_t code = lead & (0x7fU >> length);
  for (const char next : bytes.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if (std::countl_one(byte) != 1) return 0;
    code = code << 6U | (byte & 0x3fU);
  }
  constexpr std::array<char32_t, 5> kLowestOfLength = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kLowestOfLength.at(length) || code > 0x10ffff || surrogate ? 0 : length;
}

}  // namespace

std::string as_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    if (const std::size_t length = character_length(bytes); length != 0) {
      text += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
      bytes.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace emulator::store
