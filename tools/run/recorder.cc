#include "tools/run/recorder.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "tools/output.h"
#include "tools/violation_listing.h"

namespace tools {

namespace store = emulator::store;

void Recorder::armed(std::string_view policy, cpu::Steps instruction) {
  log_.add_armed(policy, instruction);
}

Recorder::RowId Recorder::violation(const monitors::Violation& violation) {
  const bool denied = violation.action == monitors::Action::kDenied;
  const store::Violation row = {.instruction = violation.instruction,
                                .cpu = violation.cpu,
                                .policy = violation.policy,
                                .rule = violation.rule,
                                .action = denied ? store::Action::kDenied : store::Action::kAudited,
                                .rip = violation.rip,
                                .symbol = violation.symbol,
                                .pid = violation.pid,
                                .process = violation.process,
                                .address = violation.address,
                                .physical = violation.physical,
                                .detail = violation.detail};
  const store::ViolationId id = log_.add_violation(row);
  start_line();
  say(as_line({.id = id, .run = log_.id(), .violation = row}));
  return static_cast<RowId>(id);
}

void Recorder::recount(RowId row, std::uint64_t count) {
  log_.set_count(store::ViolationId{row}, count);
}

void Recorder::note_console_output(std::string_view output) {
  if (!output.empty()) in_mid_line_ = output.back() != '\n';
}

void Recorder::start_line() {
  if (std::exchange(in_mid_line_, false) && isatty(STDERR_FILENO) != 0) {
    static_cast<void>(std::fputc('\n', stderr));
  }
}

}  // namespace tools
