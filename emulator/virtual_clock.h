// Virtual time: the processors' position, plus the skips made while all of them were idle.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"

namespace emulator {

// What drives the clock: see the same calls on cpu::Processors.
class StepCounter {
 public:
  virtual ~StepCounter() = default;
  virtual cpu::Steps position() const = 0;
  virtual void lower_limit(cpu::Steps limit) = 0;
};

class VirtualClock final : public cpu::Clock {
 public:
  // 146 years. A timer set this late never fires, so no guest can make time wrap.
  static constexpr cpu::Time kNever{std::uint64_t{1} << 62};

  explicit VirtualClock(StepCounter& steps) : steps_(steps) {}

  cpu::Time now() const override { return cpu::Time(steps_.position()) + skipped_; }
  cpu::TimerId add_timer(std::function<void()> expired) override;
  void arm(cpu::TimerId timer, cpu::Time when) override;
  void disarm(cpu::TimerId timer) override;

  cpu::Steps position() const { return steps_.position(); }
  // Where `when` falls if nothing is skipped first; the present position if it has passed.
  cpu::Steps position_at(cpu::Time when) const;
  std::optional<cpu::Time> next_deadline() const;

  // Both belong between steps. Timers fire by deadline, then in the order they were added.
  void fire_due_timers();
  // Never past the next deadline, and never backwards.
  void skip_towards(cpu::Time when);

  void visit(cpu::StateVisitor& visitor);

 private:
  StepCounter& steps_;
  cpu::Time skipped_{0};
  std::vector<cpu::Time> deadlines_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace emulator
