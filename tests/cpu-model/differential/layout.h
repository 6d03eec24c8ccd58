// The memory in which a random program runs: the same addresses on the host and in the emulator.
// Everything that the program does ends up in this memory, so comparing runs is comparing bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace differential {

// What one round starts from, and what it leaves.
struct State {
  std::array<std::uint64_t, 16> general;
  std::uint64_t flags;
  std::uint64_t mxcsr;
  std::array<std::uint64_t, 14> unused;
  std::array<std::array<std::uint64_t, 4>, 16> vector;
  std::array<std::uint64_t, 64> stack;
  std::array<std::uint64_t, 320> data;
};

inline constexpr unsigned kRounds = 32;
inline constexpr std::uint64_t kArithmeticFlags = 0x8d5;

// Low, so that 32-bit addressing reaches it.
inline constexpr std::uint64_t kArena = 0x400000;
inline constexpr std::uint64_t kDriver = kArena;
inline constexpr std::uint64_t kDriverVariables = kArena + 0x1000;
// A page ends a little way into the data, so that some accesses straddle it.
inline constexpr std::uint64_t kData = kArena + 0x3000 - 0xc0;
inline constexpr std::uint64_t kWorkingState = kData - offsetof(State, data);
inline constexpr std::uint64_t kCode = kArena + 0x4000;
inline constexpr std::uint64_t kStates = kArena + 0x10000;
inline constexpr std::uint64_t kArenaSize = kStates + kRounds * sizeof(State) - kArena;

}  // namespace differential
