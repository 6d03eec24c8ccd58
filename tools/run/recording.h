// What a log holds of one run, read whole so that the log need not stay open.
#pragma once

#include <memory>
#include <vector>

#include "emulator/input/journal.h"
#include "emulator/store/log_reader.h"
#include "tools/routing/hosts.h"
#include "tools/run/replay.h"
#include "tools/run/settings.h"

namespace tools {

struct Recording {
  // Throws InputError or BadLog.
  explicit Recording(const ReplayOptions& options);

  // A run that only holds what observers found stands for the one that they watched, with them.
  emulator::store::LoggedRun run;
  emulator::store::LoggedRun source;
  std::vector<emulator::store::LoggedViolation> violations;  // of `run`

  RunSettings settings;
  monitors::MonitorOptions monitor;  // with the observers
  std::vector<emulator::JournalEntry> inputs;
  std::shared_ptr<RecordedHost> host;
  std::vector<emulator::store::StateDigests> digests;
  cpu::Steps end = 0;

  // Then its end is known exactly, with digests.
  bool is_complete() const { return !digests.empty() && digests.back().at_end; }

 private:
  void choose_policies(const emulator::store::LogReader& log, const ReplayOptions& options);
  cpu::Steps last_known_position(const emulator::store::LogReader& log) const;
};

}  // namespace tools
