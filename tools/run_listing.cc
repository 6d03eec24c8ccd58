#include "tools/run_listing.h"

#include <fmt/core.h>

#include <cstdint>

#include "tools/text.h"

namespace tools {

std::string as_line(const emulator::store::LoggedRun& run) {
  const std::string kind =
      run.start.replay_of
          ? fmt::format("a replay of run {}, ", static_cast<std::int64_t>(*run.start.replay_of))
          : "";
  const std::string ending = run.end ? fmt::format("{} at instruction {}", run.end->exit_reason,
                                                   with_commas(run.end->instructions))
                                     : "running or killed";
  return for_terminal(fmt::format("run {}, {}, {}policy {}, {}: {}",
                                  static_cast<std::int64_t>(run.id), run.started, kind,
                                  run.start.policies, ending, run.start.command));
}

Cells cells_of(const emulator::store::LoggedRun& run) {
  const emulator::store::RunStart& start = run.start;
  return {number_cell("id", run.id),
          {"started", run.started},
          {"command", start.command},
          {"policies", start.policies},
          {"seed", start.seed},
          run.end ? number_cell("instructions", run.end->instructions) : Cell{"instructions", ""},
          {"state_digest", run.end ? run.end->state_digest : ""},
          {"exit_reason", run.end ? run.end->exit_reason : ""},
          number_cell("machine_revision", start.machine_revision),
          {"full_seed", start.full_seed},
          number_cell("guest_start_time", start.guest_start_time),
          number_cell("reached", run.reached),
          start.replay_of ? number_cell("replay_of", *start.replay_of) : Cell{"replay_of", ""}};
}

}  // namespace tools
