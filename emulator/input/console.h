// The far end of the guest's console. HostConsole and ScriptedConsole are the usual two.
//
// The machine asks for input only when the guest is ready for it, at points that follow from the
// guest's state. So a console whose answers do not depend on host timing gives a repeatable run.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace emulator {

// Which of the guest's two consoles the host's is joined to. Logs store these numbers.
enum class ConsoleChoice : unsigned char { kAuto = 0, kSerial = 1, kScreen = 2 };

class Console {
 public:
  // No call blocks for much longer than this, so that timeouts and signals are noticed.
  static constexpr std::chrono::milliseconds kLongestWait{50};

  enum class Input : unsigned char {
    kReady,      // `read` would give something
    kUndecided,  // hold the guest still, and ask again
    kNotYet,     // the host may type later
    kNone,       // nothing will come unless the guest prints more
  };

  virtual ~Console() = default;

  virtual void write(std::string_view output) = 0;
  // False if output is still backed up. The guest is held still until it is not.
  virtual bool flush() { return true; }

  // `wanted` is the size of the `read` that may follow.
  virtual Input input(std::size_t wanted) = 0;
  virtual std::string read(std::size_t at_most) = 0;

  // Whether an idle guest's time should pass at the rate of the wall clock.
  virtual bool paced() const { return false; }
  // Sleeps, but no longer than until something is typed.
  virtual void wait(std::chrono::nanoseconds /*at_most*/) {}
  // Why the user wants the run to end, if so.
  virtual std::optional<std::string> quit_reason() { return std::nullopt; }
};

}  // namespace emulator
