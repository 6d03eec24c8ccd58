// The 8254 interval timer, and port 0x61, which gates its third counter and shows its output.
// Counts are worked out from the clock when they are read. A new count takes effect at once, where
// the real chip would finish its period first in modes 2 and 3.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

// Every `tick` is the present one, counted from power-on.
class PitCounter {
 public:
  void configure(std::uint8_t control);
  void latch_count(std::uint64_t tick);
  void latch_status(std::uint64_t tick);
  std::uint8_t read(std::uint64_t tick);
  void write(std::uint64_t tick, std::uint8_t value);
  void set_gate(std::uint64_t tick, bool level);

  bool output(std::uint64_t tick) const;
  std::optional<std::uint64_t> next_output_change(std::uint64_t tick) const;

  void visit(cpu::StateVisitor& visitor);

 private:
  enum class Phase : std::uint8_t { kNoCount, kAwaitingTrigger, kCounting, kPaused };

  unsigned mode() const;
  unsigned access() const { return (control_ >> 4) & 3; }
  bool decimal() const { return (control_ & 1) != 0; }
  std::uint32_t modulus() const { return decimal() ? 10000 : 0x10000; }
  bool started() const { return phase_ == Phase::kCounting || phase_ == Phase::kPaused; }
  std::uint64_t elapsed(std::uint64_t tick) const;
  std::uint16_t count(std::uint64_t tick) const;
  void load(std::uint64_t tick, std::uint16_t value);

  std::uint64_t start_ = 0;
  std::uint64_t elapsed_at_pause_ = 0;
  std::uint32_t period_ = 0x10000;
  std::uint16_t latched_count_ = 0;
  std::uint8_t latched_bytes_ = 0;
  std::uint8_t latched_status_ = 0;
  std::uint8_t control_ = 0x36;
  std::uint8_t low_byte_ = 0;
  Phase phase_ = Phase::kNoCount;
  bool status_is_latched_ = false;
  bool write_high_next_ = false;
  bool read_high_next_ = false;
  bool gate_ = true;
};

class Pit {
 public:
  static constexpr Crystal kCrystal{1'193'182};

  Pit(PortBus& ports, cpu::Clock& clock, InterruptLine interrupt);

  void visit(cpu::StateVisitor& visitor);

 private:
  std::uint64_t tick() const { return kCrystal.ticks_at(clock_.now()); }
  void write(unsigned offset, std::uint8_t value);
  void read_back(std::uint8_t command);
  std::uint8_t read_system_control() const;
  void update_interrupt();

  cpu::Clock& clock_;
  InterruptLine interrupt_;
  cpu::TimerId timer_;
  std::array<PitCounter, 3> counters_;
  std::uint8_t system_control_ = 0;
};

}  // namespace emulator
