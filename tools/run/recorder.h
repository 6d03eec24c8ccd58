// Takes what the monitor finds to the log, and then to stderr: never the other way round, so that
// all that was printed survives a kill.
#pragma once

#include <cstdint>
#include <string_view>

#include "emulator/store/run_log.h"
#include "monitors/violation.h"

namespace tools {

class Recorder final : public monitors::Sink {
 public:
  explicit Recorder(emulator::store::RunLog& log) : log_(log) {}

  void armed(std::string_view policy, cpu::Steps instruction) override;
  RowId violation(const monitors::Violation& violation) override;
  void recount(RowId row, std::uint64_t count) override;

  // Lets messages start on a line of their own, where they share a terminal with the guest.
  void note_console_output(std::string_view output);
  void start_line();

 private:
  emulator::store::RunLog& log_;
  bool in_mid_line_ = false;
};

}  // namespace tools
