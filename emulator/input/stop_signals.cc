#include "emulator/input/stop_signals.h"

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ctime>

#include "emulator/input/raw_terminal.h"

namespace emulator {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
// `timeout` and shells send one signal to a process and again to its group, so an immediate repeat
// is not a sign of impatience.
constexpr std::int64_t kRepeatMilliseconds = 1000;

unsigned holders = 0;
std::array<struct sigaction, kSignals.size()> previous_actions;
std::atomic<int> first_signal = 0;
std::atomic<std::int64_t> first_signal_time = 0;

void on_signal(int number) {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (first_signal == 0) {
    first_signal_time = milliseconds;
    first_signal = number;
  } else if (milliseconds - first_signal_time >= kRepeatMilliseconds) {
    RawTerminal::restore();
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

}  // namespace

StopSignals::StopSignals() {
  if (holders++ != 0) {
    return;
  }
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_actions[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && previous_actions[i].sa_handler == SIG_IGN;
    struct sigaction action = {};
    action.sa_handler = kSignals[i] == SIGPIPE || under_nohup ? SIG_IGN : on_signal;
    action.sa_flags = SA_RESTART;
    sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  if (--holders != 0) {
    return;
  }
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], &previous_actions[i], nullptr);
  }
  first_signal = 0;
}

std::optional<std::string> StopSignals::received() {
  if (first_signal == 0) {
    return std::nullopt;
  }
  return std::string("SIG") + sigabbrev_np(first_signal);
}

}  // namespace emulator
