// The framing of GDB's remote protocol, and its ways of writing numbers and bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tools::debugger::gdb {

// Of a packet's contents, in either direction. GDB is told.
inline constexpr std::size_t kLongestPacket = 0x20000;
// Each may take two characters.
inline constexpr std::size_t kMostBytesInReply = (kLongestPacket / 2) - 32;

struct Received {
  enum class Kind : std::uint8_t {
    kPacket,
    kDamaged,  // too long, or with a wrong checksum
    kResend,
    kInterrupt,
  };
  Kind kind = Kind::kPacket;
  std::string contents = {};
};

// Takes any bytes, and never holds more than one packet's worth.
class PacketReader {
 public:
  std::optional<Received> take(char byte);

 private:
  enum class Place : std::uint8_t { kBetween, kContents, kChecksum };

  Place place_ = Place::kBetween;
  std::string contents_;
  std::string checksum_;
};

// "$contents#checksum", with the protocol's special characters escaped.
std::string framed(std::string_view contents);

std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view digits);
std::optional<std::uint64_t> hex_number(std::string_view digits);

// Reads a packet's contents from the front. What does not match stays unread.
class Fields {
 public:
  explicit Fields(std::string_view text) : rest_(text) {}

  bool skip(std::string_view prefix);
  // Up to the separator, which is dropped, or else to the end.
  std::string_view until(char separator);
  std::optional<std::uint64_t> number(char separator = ',') { return hex_number(until(separator)); }
  std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

}  // namespace tools::debugger::gdb
