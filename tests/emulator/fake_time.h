// A clock whose steps a test makes itself.
#pragma once

#include <algorithm>
#include <limits>

#include "emulator/virtual_clock.h"

namespace emulator {

class FakeTime final : public StepCounter {
 public:
  cpu::Steps position() const override { return steps; }
  void lower_limit(cpu::Steps lower) override { limit = std::min(limit, lower); }

  // Steps for this long, stopping for each timer as the run loop does.
  void pass(cpu::Time duration) {
    const cpu::Time end = clock.now() + duration;
    do {
      steps = clock.position_at(std::min(end, clock.next_deadline().value_or(end)));
      clock.fire_due_timers();
    } while (clock.now() < end);
  }

  cpu::Steps steps = 0;
  cpu::Steps limit = std::numeric_limits<cpu::Steps>::max();
  VirtualClock clock{*this};
};

}  // namespace emulator
