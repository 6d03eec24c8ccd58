// How a run ended.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace emulator {

struct Outcome {
  // Journals store these numbers.
  enum class Kind : std::uint8_t {
    kPoweredOff = 0,
    kReset = 1,
    kTripleFault = 2,
    kHalted = 3,       // every CPU sleeps, and nothing is left that could wake one
    kUnsupported = 4,  // the guest did something that is not emulated
    kTimeout = 5,
    kInterrupted = 6,    // by a signal, the escape key or a closed console
    kStopRequested = 7,  // by Machine::request_stop
  };

  Kind kind = Kind::kPoweredOff;
  std::string detail = {};  // a phrase, or empty; for kStopRequested, the reason that was given

  bool operator==(const Outcome&) const = default;
};

// A stable word for logs: "poweroff", "reset", "triple-fault", "halted", "unsupported", "timeout",
// "interrupted" or "stopped".
std::string_view name(Outcome::Kind kind);
// A phrase for people, such as "the guest reset the machine (port 0xcf9)".
std::string describe(const Outcome& outcome);

}  // namespace emulator
