// Joins the guest's two consoles, the serial port and the screen with its keyboard, to the host's
// one. docs/console.md gives the rules.
//
// It only observes, so it uses no timer and stays out of the digest. What it shows, and when,
// follows from the guest alone.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/console/echo_filter.h"
#include "emulator/console/screen_stream.h"
#include "emulator/devices/uart.h"
#include "emulator/devices/vga_text.h"
#include "emulator/input/console.h"

namespace emulator {

class ConsoleSwitch {
 public:
  using Output = std::function<void(std::string_view)>;

  // A busy guest's screen is shown this long after it changes, and an idle one's at once.
  static constexpr cpu::Time kScreenDelay{20'000'000};
  // How long a serial port that nobody reads must be silent before the screen is shown beside it.
  static constexpr cpu::Time kSerialPatience{2'000'000'000};

  // The gate's caches must be alive.
  ConsoleSwitch(ConsoleChoice choice, const cpu::Clock& clock, const Uart& serial, VgaText& screen,
                Output output);

  void serial_byte(char byte);
  // The firmware's copy, on the serial port, of what it is asked to put on the screen.
  void firmware_byte(char byte);

  bool types_on_keyboard() const;

  // The rest belongs between steps.

  // When `catch_up` is next needed. It is set at least a millisecond ahead.
  std::optional<cpu::Time> deadline() const;
  void catch_up();
  // Every CPU is idle. False if there was nothing to do.
  bool settle();
  // The run has ended, so nothing may be held back.
  void finish();

  void visit(cpu::StateVisitor& visitor);

 private:
  enum class InUse : std::uint8_t { kNeither, kScreen, kSerial, kBoth };
  static constexpr cpu::Time kUnset = cpu::Time::max();

  struct State {
    cpu::Time show_at = kUnset;  // set while the screen has changes that were not passed on
    cpu::Time last_change = {};
    cpu::Time last_serial = {};
    cpu::Time held_since = {};
    InUse in_use = InUse::kNeither;
    bool waited_for_quiet = false;
    bool screen_spoke_last = false;
    bool in_mid_line = false;
    std::uint32_t padding = 0;
  };

  void screen_changes(bool starts_over);
  void take_frame(bool settled);
  void pass_on();
  void release_held();
  bool serial_spoke_within(cpu::Time span) const;
  void send_serial(char byte);
  void send(std::string_view text, bool from_screen);

  ConsoleChoice choice_;
  const cpu::Clock& clock_;
  const Uart& serial_;
  VgaText& screen_;
  Output output_;
  ScreenStream stream_;
  EchoFilter echoes_;
  State state_;
  std::string drawn_;  // since the last `pass_on`
  std::string held_;   // what only the screen has said, while the serial port is in use
};

}  // namespace emulator
