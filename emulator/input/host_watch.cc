#include "emulator/input/host_watch.h"

#include <fmt/core.h>

#include <utility>

#include "emulator/input/stop_signals.h"

namespace emulator {
namespace {

constexpr std::chrono::milliseconds kCheckInterval{5};
constexpr std::chrono::seconds kLastChanceToDrain{1};

}  // namespace

HostWatch::HostWatch(Console* console, std::optional<std::chrono::duration<double>> timeout,
                     std::function<void()> heartbeat)
    : console_(console),
      timeout_(timeout),
      heartbeat_(std::move(heartbeat)),
      start_(HostClock::now()),
      next_check_(start_) {}

std::optional<Outcome> HostWatch::check() {
  if (HostClock::now() < next_check_) {
    return reason_;
  }
  for (bool drained = false; !drained && !reason_;) {
    drained = console_ == nullptr || console_->flush();
    if (heartbeat_) {
      heartbeat_();
    }
    reason_ = reason_to_stop();
  }
  next_check_ = HostClock::now() + kCheckInterval;
  return reason_;
}

void HostWatch::drain() {
  auto give_up = HostClock::now() + kLastChanceToDrain;
  while (console_ != nullptr && !console_->flush() && HostClock::now() < give_up) {
    if (!reason_) {
      reason_ = reason_to_stop();
      give_up = HostClock::now() + kLastChanceToDrain;
    }
  }
}

std::optional<Outcome> HostWatch::reason_to_stop() {
  if (const auto signal = StopSignals::received()) {
    return Outcome{Outcome::Kind::kInterrupted, *signal};
  }
  if (const auto reason = console_ != nullptr ? console_->quit_reason() : std::nullopt) {
    return Outcome{Outcome::Kind::kInterrupted, *reason};
  }
  if (timeout_ && HostClock::now() - start_ >= *timeout_) {
    return Outcome{Outcome::Kind::kTimeout, fmt::format("{:g} s", timeout_->count())};
  }
  return std::nullopt;
}

}  // namespace emulator
