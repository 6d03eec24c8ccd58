// While one of these lives, SIGINT, SIGTERM and SIGHUP end Machine::run with kInterrupted instead
// of killing the process, and SIGPIPE is ignored. A signal that comes a second or more after the
// first kills as usual. They nest, and a HostConsole holds one.
#pragma once

#include <optional>
#include <string>

namespace emulator {

class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // The name of the signal that came, until the outermost object is destroyed.
  static std::optional<std::string> received();
};

}  // namespace emulator
