#include "emulator/virtual_clock.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

namespace emulator {

cpu::TimerId VirtualClock::add_timer(std::function<void()> expired) {
  deadlines_.push_back(kNever);
  callbacks_.push_back(std::move(expired));
  return static_cast<cpu::TimerId>(deadlines_.size() - 1);
}

void VirtualClock::arm(cpu::TimerId timer, cpu::Time when) {
  deadlines_.at(static_cast<std::size_t>(timer)) = std::min(when, kNever);
  steps_.lower_limit(position_at(when));
}

void VirtualClock::disarm(cpu::TimerId timer) {
  deadlines_.at(static_cast<std::size_t>(timer)) = kNever;
}

cpu::Steps VirtualClock::position_at(cpu::Time when) const {
  return (std::max(when, now()) - skipped_).count();
}

std::optional<cpu::Time> VirtualClock::next_deadline() const {
  const auto earliest = std::ranges::min_element(deadlines_);
  if (earliest == deadlines_.end() || *earliest == kNever) {
    return std::nullopt;
  }
  return *earliest;
}

void VirtualClock::fire_due_timers() {
  const cpu::Time present = now();
  for (auto due = next_deadline(); due && *due <= present; due = next_deadline()) {
    const auto timer = std::ranges::find(deadlines_, *due);
    *timer = kNever;
    callbacks_[timer - deadlines_.begin()]();
  }
}

void VirtualClock::skip_towards(cpu::Time when) {
  const cpu::Time target = std::min(when, next_deadline().value_or(kNever));
  if (target > now()) {
    skipped_ += target - now();
  }
}

void VirtualClock::visit(cpu::StateVisitor& visitor) {
  visitor.field("skipped", skipped_);
  visitor.bytes("deadlines", std::as_writable_bytes(std::span(deadlines_)));
}

}  // namespace emulator
