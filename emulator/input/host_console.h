// The console on stdin and stdout, byte for byte.
//
// A terminal is in raw mode while this object lives, and is restored however the process ends or is
// suspended. There, Ctrl-A x quits and Ctrl-A Ctrl-A types Ctrl-A. A newline still returns the
// carriage, so messages on stderr need no special care.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "emulator/input/console.h"
#include "emulator/input/raw_terminal.h"
#include "emulator/input/stop_signals.h"

namespace emulator {

struct HostConsoleOptions {
  int input = 0;
  int output = 1;
  // How long the guest is held still for a pipe that has nothing to give yet. A pipe that never
  // pauses for longer gives the same run as a file. After one longer pause it is not waited for
  // again. Zero suits a run that need not be repeatable.
  std::chrono::milliseconds pipe_patience{2000};
};

class HostConsole final : public Console {
 public:
  explicit HostConsole(const HostConsoleOptions& options = {});

  bool is_terminal() const { return terminal_.has_value(); }

  void write(std::string_view output) override;
  bool flush() override;
  Input input(std::size_t wanted) override;
  std::string read(std::size_t at_most) override;
  bool paced() const override { return is_terminal(); }
  void wait(std::chrono::nanoseconds at_most) override;
  std::optional<std::string> quit_reason() override;

 private:
  void send(std::chrono::nanoseconds patience);
  void receive(std::chrono::nanoseconds patience);
  void take_key(char key);

  HostConsoleOptions options_;
  StopSignals signals_;
  std::optional<RawTerminal> terminal_;
  std::string unsent_;
  std::string unread_;
  bool output_closed_ = false;
  bool input_ended_ = false;
  bool after_escape_ = false;
  std::chrono::nanoseconds pipe_silence_{0};
  std::optional<std::string> quit_reason_;
};

}  // namespace emulator
