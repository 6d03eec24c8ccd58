// What the storms share: chance, and random instructions with an arena to run in.
#pragma once

#include "tests/bare-metal/library/snippet.h"

// For the host: how many of the storm's actions have been carried out, and not just refused.
inline constexpr u64 kTally = 0x3ff000;

// Open to user mode, and low enough for 32-bit code. The code comes first.
inline constexpr u64 kArena = 0x4000'0000, kArenaSize = 0x10000;
// Each instruction has a slot, filled up with NOPs, so that the next can be found after a fault.
inline constexpr u64 kSlots = 32, kSlotSize = 16;
inline constexpr u32 kTimerVector = 0x30;

// From the run's seed.
u64 any();
template <typename T, u64 Count>
T any_of(const T (&choices)[Count]) {
  return choices[any() % Count];
}
u64 any_value();
u64 any_device_address();
u16 any_port();

void set_up_arena();
// If it is privileged, it favours system instructions and aims at devices too.
void write_random_code(bool privileged);
Frame random_registers(bool privileged);
// Runs new code a few times over, as 64-bit, 32-bit or 16-bit code.
void run_random_code(bool privileged);
