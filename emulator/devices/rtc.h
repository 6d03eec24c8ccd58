// The MC146818 real-time clock and its CMOS memory. It keeps virtual time from a given start, and
// has a timer running only while the guest waits for one of its interrupts.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class Rtc {
 public:
  Rtc(PortBus& ports, cpu::Clock& clock, InterruptLine interrupt, std::chrono::sys_seconds start);

  // For the bytes that firmware reads, beyond the clock's own.
  void set_memory(std::uint8_t index, std::uint8_t value) { memory_.at(index) = value; }

  void visit(cpu::StateVisitor& visitor);

 private:
  std::uint8_t read();
  void write(std::uint8_t value);
  void catch_up();
  void pass_seconds(std::uint64_t count);
  bool alarm_matches(std::chrono::sys_seconds time) const;
  void update_interrupt();

  bool divider_runs() const;
  bool calendar_runs() const;
  std::uint64_t periodic_ticks() const;
  std::uint64_t divider_ticks() const;

  int decode(std::uint8_t value) const;
  std::uint8_t encode(std::int64_t value) const;
  std::uint8_t encode_hour(std::int64_t hour) const;
  std::chrono::sys_seconds calendar() const;
  void set_calendar(std::chrono::sys_seconds time);

  cpu::Clock& clock_;
  InterruptLine interrupt_;
  cpu::TimerId timer_;
  std::array<std::uint8_t, 128> memory_ = {};
  std::uint8_t selected_ = 0;
  std::uint64_t phase_ = 0;      // added to the crystal's ticks to give the divider's
  std::uint64_t caught_up_ = 0;  // the divider's tick at which `memory_` was last right
};

}  // namespace emulator
