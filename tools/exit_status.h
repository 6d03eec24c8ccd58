#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>

namespace tools {

// The highest that applies wins.
enum class ExitStatus : std::uint8_t {
  kClean = 0,
  kFindings = 1,  // violations, or a failed case
  kBadInput = 2,
  kUnfinished = 3,
  kEmulatorFailed = 4,
};

// A signal asked a command to end before its work was done.
class Interrupted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Says on stderr what went wrong, and gives the status for it.
ExitStatus report_error(const std::exception& error);

}  // namespace tools
