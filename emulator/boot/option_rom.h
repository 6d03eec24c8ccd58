// Our own option ROM, which makes SeaBIOS fit a terminal and virtual time:
//
// - It is the last boot device, and "booting" it tells the machine that nothing else would boot.
// - It sends text as it is printed. SeaBIOS holds the last character back until its next tick,
//   which never comes if the guest halts or powers off.
// - It turns the terminal's line wrap back on, which SeaBIOS turns off with each video mode.
// - It halts a guest that keeps asking for a key, so that a boot menu's countdown is idle time.
#pragma once

#include <cstdint>

#include "emulator/bytes.h"

namespace emulator {

// The ROM writes this word to this port when it is booted.
inline constexpr std::uint16_t kBootFailurePort = 0x520;
inline constexpr std::uint16_t kBootFailureWord = 0xb007;

Bytes option_rom();

}  // namespace emulator
