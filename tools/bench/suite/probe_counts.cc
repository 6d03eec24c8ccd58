#include "tools/bench/suite/probe_counts.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <utility>

#include "emulator/input/stop_signals.h"
#include "monitors/probe_tally.h"
#include "tools/bench/suite/progress.h"
#include "tools/bench/suite/table.h"
#include "tools/cases/script_player.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/run/guest_run.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

using monitors::ProbeTally;

void count(const RunSettings& settings, const Guest& guest,
           std::span<const std::string> workloads) {
  std::vector<std::vector<std::string>> rows = {{"workload", "instructions"}};
  rows[0].insert(rows[0].end(), ProbeTally::kKinds.begin(), ProbeTally::kKinds.end());
  // Each with the workload that it ends, if any.
  std::vector<std::pair<std::string, std::string>> milestones = {{"booted", std::string(kBoot)}};
  for (const std::string& workload : guest.workloads) {
    milestones.insert(milestones.end(), {{"begin " + workload, ""}, {"end " + workload, workload}});
  }

  ProbeTally tally;
  Progress progress;
  auto next = milestones.begin();
  cpu::Steps began = 0;
  GuestRun run(settings);
  run.machine().observe_output([&](std::string_view console) {
    progress.append(console);
    for (; next != milestones.end() && progress.has_said(next->first); ++next) {
      const cpu::Steps now = run.machine().position();
      std::vector<std::string> row = {next->second, with_commas(now - std::exchange(began, now))};
      for (const std::uint64_t calls : tally.take()) row.push_back(with_commas(calls));
      if (std::ranges::count(workloads, next->second) != 0) rows.push_back(row);
    }
  });
  ScriptPlayer nobody({});
  if (run.run(nobody) > ExitStatus::kFindings || !progress.has_said("finished") ||
      !progress.wrong().empty()) {
    throw std::runtime_error("the guest did not get all of its workloads right");
  }
  print(aligned(rows));
}

}  // namespace

void print_probe_counts(RunSettings settings, const Guest& guest,
                        std::span<const std::string> workloads) {
  const emulator::StopSignals signals;
  const ScratchFolder folder;
  settings.machine.kernel = guest.kernel;
  settings.machine.initrd = guest.initrd;
  settings.machine.command_line = guest.command_line;
  settings.machine.memory_bytes = kMebibytes << 20;
  settings.machine.processors.engine.engine = cpu::Engine::kInterpreter;
  settings.seed = 1;
  settings.record = false;
  settings.log = folder / kDefaultLog;

  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      count(settings, guest, workloads);
      _exit(0);
    } catch (const std::exception& error) {
      _exit(static_cast<int>(report_error(error)));
    }
  }
  int status = -1;
  while (child > 0 && waitpid(child, &status, WNOHANG) == 0) {
    if (const auto signal = emulator::StopSignals::received()) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      throw Interrupted("interrupted by " + *signal);
    }
    usleep(50'000);
  }
  if (status != 0) throw std::runtime_error("the probes could not be counted");
}

}  // namespace tools::suite
