// A replay as the user watches it: the guest's output on stdout, and violations on stderr as they
// happen. What added observers find becomes a new run in the log.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "emulator/input/stop_signals.h"
#include "emulator/store/run_log.h"
#include "tools/exit_status.h"
#include "tools/run/recorder.h"
#include "tools/run/replay.h"

namespace tools {

class ReplaySession {
 public:
  // `command` is for the log. Without `log_findings`, observers only follow the guest.
  ReplaySession(const ReplayOptions& options, std::string command, bool log_findings);

  Replay& replay() { return replay_; }
  // Throws Interrupted and ReplayDiverged, once the log has the observers' findings so far.
  void run_to(cpu::Steps target);
  void flush_output();
  // Says how it went.
  ExitStatus finish();

 private:
  void open_log();
  void say_recorded_violations();
  monitors::Summary close_log(const std::string& reason);

  emulator::StopSignals signals_;
  std::optional<emulator::store::RunLog> log_;
  std::optional<Recorder> recorder_;
  Replay replay_;
  std::vector<PolicyChoice> observers_;
  std::vector<std::filesystem::path> symbols_;
  std::string command_;
  std::string output_;
  bool ended_ = false;
  std::size_t violations_said_ = 0;
  std::uint64_t findings_ = 0;
};

}  // namespace tools
