#include "emulator/devices/key_codes.h"

#include <algorithm>
#include <array>
#include <utility>

namespace emulator {
namespace {

using std::string_view_literals::operator""sv;

// A key is its code in set 1, with kExtended if 0xe0 goes before it.
using Key = std::uint16_t;
constexpr Key kExtended = 0xe000;
constexpr Key kControl = 0x1d;
constexpr Key kShift = 0x2a;

// By code.
constexpr std::string_view kPlain =
    "\0\0331234567890-=\177\tqwertyuiop[]\r\0asdfghjkl;'`\0\\zxcvbnm,./\0\0\0 "sv;
constexpr std::string_view kShifted =
    "\0\0!@#$%^&*()_+\0\0QWERTYUIOP{}\0\0ASDFGHJKL:\"~\0|ZXCVBNM<>?"sv;
constexpr std::array<std::uint8_t, 0x59> kSetTwo = {
    0x00, 0x76, 0x16, 0x1e, 0x26, 0x25, 0x2e, 0x36, 0x3d, 0x3e, 0x46, 0x45, 0x4e, 0x55, 0x66,
    0x0d, 0x15, 0x1d, 0x24, 0x2d, 0x2c, 0x35, 0x3c, 0x43, 0x44, 0x4d, 0x54, 0x5b, 0x5a, 0x14,
    0x1c, 0x1b, 0x23, 0x2b, 0x34, 0x33, 0x3b, 0x42, 0x4b, 0x4c, 0x52, 0x0e, 0x12, 0x5d, 0x1a,
    0x22, 0x21, 0x2a, 0x32, 0x31, 0x3a, 0x41, 0x49, 0x4a, 0x59, 0x7c, 0x11, 0x29, 0x58, 0x05,
    0x06, 0x04, 0x0c, 0x03, 0x0b, 0x83, 0x0a, 0x01, 0x09, 0x77, 0x7e, 0x6c, 0x75, 0x7d, 0x7b,
    0x6b, 0x73, 0x74, 0x79, 0x69, 0x72, 0x7a, 0x70, 0x71, 0x84, 0x00, 0x61, 0x78, 0x07};

// What follows ESC [ or ESC O.
constexpr auto kSequences = std::to_array<std::pair<std::string_view, Key>>({
    {"A", kExtended | 0x48},
    {"B", kExtended | 0x50},
    {"C", kExtended | 0x4d},
    {"D", kExtended | 0x4b},
    {"H", kExtended | 0x47},
    {"F", kExtended | 0x4f},
    {"1~", kExtended | 0x47},
    {"2~", kExtended | 0x52},
    {"3~", kExtended | 0x53},
    {"4~", kExtended | 0x4f},
    {"5~", kExtended | 0x49},
    {"6~", kExtended | 0x51},
    {"P", 0x3b},
    {"Q", 0x3c},
    {"R", 0x3d},
    {"S", 0x3e},
    {"15~", 0x3f},
    {"17~", 0x40},
    {"18~", 0x41},
    {"19~", 0x42},
    {"20~", 0x43},
    {"21~", 0x44},
    {"23~", 0x57},
    {"24~", 0x58},
});

bool is_sequence(std::string_view typed) {
  return typed.starts_with("\033[") || typed.starts_with("\033O");
}

// The keys that are held down together.
std::vector<Key> chord_of(char byte) {
  if (byte == '\n') {
    byte = '\r';
  } else if (byte == '\b') {
    byte = '\177';
  }
  if (const std::size_t key = kPlain.find(byte); byte != 0 && key != std::string_view::npos) {
    return {static_cast<Key>(key)};
  }
  if (const std::size_t key = kShifted.find(byte); byte != 0 && key != std::string_view::npos) {
    return {kShift, static_cast<Key>(key)};
  }
  if (static_cast<unsigned char>(byte) >= ' ') {
    return {};
  }
  const bool is_letter = byte >= 1 && byte <= 26;
  std::vector<Key> chord = chord_of(static_cast<char>(byte + (is_letter ? '`' : '@')));
  chord.insert(chord.begin(), kControl);
  return chord;
}

void add_event(std::vector<std::uint8_t>& codes, Key key, bool released, ScanCodeSet set) {
  if ((key & kExtended) != 0) {
    codes.push_back(0xe0);
  }
  if (set == ScanCodeSet::kOne) {
    codes.push_back((key & 0xff) | (released ? 0x80 : 0));
    return;
  }
  if (released) {
    codes.push_back(0xf0);
  }
  codes.push_back(kSetTwo.at(key & 0xff));
}

void add_chord(std::vector<std::uint8_t>& codes, const std::vector<Key>& chord, ScanCodeSet set) {
  for (const Key key : chord) {
    add_event(codes, key, false, set);
  }
  std::for_each(chord.rbegin(), chord.rend(), [&](Key key) { add_event(codes, key, true, set); });
}

}  // namespace

bool is_unfinished_key(std::string_view typed) {
  return typed == "\033" || (is_sequence(typed) && typed.size() < kLongestKey &&
                             (typed.size() == 2 || (typed.back() >= '0' && typed.back() <= '?')));
}

std::vector<std::uint8_t> scan_codes(std::string_view typed, ScanCodeSet set) {
  std::vector<std::uint8_t> codes;
  if (is_sequence(typed) && typed.size() > 2) {
    for (const auto& [name, key] : kSequences) {
      if (name == typed.substr(2)) {
        add_chord(codes, {key}, set);
      }
    }
  } else {
    for (const char byte : typed) {
      add_chord(codes, chord_of(byte), set);
    }
  }
  return codes;
}

}  // namespace emulator
