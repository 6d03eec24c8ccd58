// Position and virtual time, and the clock that the processors need from the machine.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

namespace cpu {

// A count of steps, summed over all CPUs. A step is one instruction, one iteration of a REP
// instruction, or one attempt that ends in a fault or a VM exit.
using Steps = std::uint64_t;

// Time since power-on: one nanosecond a step, plus the skips made while every CPU was idle.
// The TSC and the local APIC timer count it directly, so both run at 1 GHz.
using Time = std::chrono::duration<std::uint64_t, std::nano>;

enum class TimerId : std::uint32_t {};

class Clock {
 public:
  virtual ~Clock() = default;

  // Exact even in the middle of Processors::run.
  virtual Time now() const = 0;

  // Timers are one-shot. They are added only while the machine is built, in a fixed order, and the
  // clock saves their deadlines. One fires between two steps, exactly at its time, or before the
  // next step if that time has passed.
  virtual TimerId add_timer(std::function<void()> expired) = 0;
  virtual void arm(TimerId timer, Time when) = 0;
  virtual void disarm(TimerId timer) = 0;
};

}  // namespace cpu
