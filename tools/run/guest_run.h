// One run from end to end: a machine, its policies and its entry in the log. Violations and the
// closing summary go to stderr.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "emulator/input/console.h"
#include "emulator/machine.h"
#include "emulator/store/run_log.h"
#include "monitors/monitor.h"
#include "tools/exit_status.h"
#include "tools/run/output_digest.h"
#include "tools/run/recorder.h"
#include "tools/run/reserved_ports.h"
#include "tools/run/settings.h"
#include "tools/run/snapshot.h"

namespace tools {

class GuestRun {
 public:
  // Stands in for Machine::run. It passes these options on, and must not change the guest.
  using Driver = std::function<emulator::Outcome(emulator::Machine&, const emulator::RunOptions&)>;

  // With a snapshot, the settings are those that `resumed` gives. The log is opened last, so that
  // bad input leaves no trace in it.
  explicit GuestRun(RunSettings settings);

  emulator::Machine& machine() { return machine_; }
  monitors::Monitor& monitor() { return monitor_; }
  const RunSettings& settings() const { return settings_; }
  emulator::store::RunId id() const { return log_.id(); }
  // Called in the middle of the offending step, repeats included.
  void on_violation(ViolationCallback callback) { recorder_.on_violation(std::move(callback)); }

  // Call once.
  ExitStatus run(emulator::Console& console, const Driver& driver = nullptr);

 private:
  RunSettings prepared(RunSettings settings);
  emulator::store::Recipe recipe();
  monitors::MonitorOptions monitor_options_with_keys();
  void watch_for_save_text();
  void record_digests(bool at_end);
  void record_progress();
  emulator::Outcome run_machine(emulator::Console& console, const Driver& driver);
  ExitStatus save(const emulator::Outcome& outcome, monitors::StopCause cause);

  ReservedPorts ports_;
  RunSettings settings_;
  emulator::Machine machine_;
  Snapshots snapshots_;
  emulator::store::RunLog log_;
  Recorder recorder_;
  monitors::Monitor monitor_;
  OutputDigest output_;
  std::chrono::steady_clock::time_point next_progress_;
  cpu::Steps recorded_progress_ = 0;
};

}  // namespace tools
