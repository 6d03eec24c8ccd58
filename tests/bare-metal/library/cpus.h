// The local APIC, and starting the other CPUs.
#pragma once

#include "tests/bare-metal/library/x86.h"

inline constexpr unsigned kMaxCpus = 4;
// An SMI is sent like a vector. Its handler runs as 16-bit code.
inline constexpr u32 kSmi = 2 << 8;
inline constexpr u64 kSmiHandler = 0x38000;

unsigned this_cpu();
// Runs `work` on all kMaxCpus CPUs, with interrupts off, and waits until each has returned.
void on_every_cpu(void (*work)(unsigned cpu));

void send_interrupt(unsigned cpu, u32 vector);
void end_of_interrupt();
// One tick is one step. Zero ticks stop the timer.
void start_timer(u32 vector, u32 ticks);
