// The host's side of a run in progress: it drains the console, and notices the timeout, signals and
// the user's wish to quit.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "emulator/input/console.h"
#include "emulator/outcome.h"

namespace emulator {

class HostWatch {
 public:
  // Each may be null or empty.
  HostWatch(Console* console, std::optional<std::chrono::duration<double>> timeout,
            std::function<void()> heartbeat);

  // Gives a reason to stop, if there is one. Cheap enough to call between any two steps. Holds the
  // guest still for as long as its output is backed up.
  std::optional<Outcome> check();
  // Sends the last output. Once there is a reason to stop, it gives up on a reader that is stuck.
  void drain();

 private:
  using HostClock = std::chrono::steady_clock;

  std::optional<Outcome> reason_to_stop();

  Console* console_;
  std::optional<std::chrono::duration<double>> timeout_;
  std::function<void()> heartbeat_;
  HostClock::time_point start_;
  HostClock::time_point next_check_;
  std::optional<Outcome> reason_;
};

}  // namespace emulator
