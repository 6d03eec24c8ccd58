#include "tools/debugger/gdb/packets.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace tools::debugger::gdb {
namespace {

std::uint8_t checksum_of(std::string_view text) {
  std::uint8_t sum = 0;
  for (const char letter : text) sum += static_cast<std::uint8_t>(letter);
  return sum;
}

}  // namespace

std::optional<Received> PacketReader::take(char byte) {
  if (byte == '$') {
    place_ = Place::kContents;
    contents_.clear();
    checksum_.clear();
  } else if (place_ == Place::kBetween) {
    if (byte == '\x03') return Received{Received::Kind::kInterrupt};
    if (byte == '-') return Received{Received::Kind::kResend};
  } else if (place_ == Place::kContents) {
    if (byte == '#') {
      place_ = Place::kChecksum;
    } else if (contents_.size() <= kLongestPacket) {
      contents_ += byte;
    }
  } else if (checksum_ += byte; checksum_.size() == 2) {
    place_ = Place::kBetween;
    if (contents_.size() > kLongestPacket || hex_number(checksum_) != checksum_of(contents_)) {
      return Received{Received::Kind::kDamaged};
    }
    return Received{Received::Kind::kPacket, std::move(contents_)};
  }
  return std::nullopt;
}

std::string framed(std::string_view contents) {
  std::string escaped;
  for (const char letter : contents) {
    const bool special = letter == '$' || letter == '#' || letter == '}' || letter == '*';
    if (special) escaped += '}';
    escaped += special ? static_cast<char>(letter ^ 0x20) : letter;
  }
  return fmt::format("${}#{:02x}", escaped, checksum_of(escaped));
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  for (const char byte : bytes) {
    digits += kDigits[static_cast<std::uint8_t>(byte) / kDigits.size()];
    digits += kDigits[static_cast<std::uint8_t>(byte) % kDigits.size()];
  }
  return digits;
}

std::optional<std::string> from_hex(std::string_view digits) {
  std::string bytes;
  for (; digits.size() >= 2; digits.remove_prefix(2)) {
    const auto byte = hex_number(digits.substr(0, 2));
    if (!byte) return std::nullopt;
    bytes += static_cast<char>(*byte);
  }
  return digits.empty() ? std::optional(bytes) : std::nullopt;
}

std::optional<std::uint64_t> hex_number(std::string_view digits) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, 16);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

bool Fields::skip(std::string_view prefix) {
  if (!rest_.starts_with(prefix)) return false;
  rest_.remove_prefix(prefix.size());
  return true;
}

std::string_view Fields::until(char separator) {
  const std::string_view field = rest_.substr(0, rest_.find(separator));
  rest_.remove_prefix(std::min(field.size() + 1, rest_.size()));
  return field;
}

}  // namespace tools::debugger::gdb
