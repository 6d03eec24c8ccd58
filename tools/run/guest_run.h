// One run from end to end: a machine, its policies and its entry in the log. Violations and the
// closing summary go to stderr.
#pragma once

#include "emulator/input/console.h"
#include "emulator/machine.h"
#include "emulator/store/run_log.h"
#include "monitors/monitor.h"
#include "tools/exit_status.h"
#include "tools/run/recorder.h"
#include "tools/run/settings.h"

namespace tools {

class GuestRun {
 public:
  // The log is opened last, so that bad input leaves no trace in it.
  explicit GuestRun(RunSettings settings);

  emulator::Machine& machine() { return machine_; }
  emulator::store::RunId id() const { return log_.id(); }

  // Call once.
  ExitStatus run(emulator::Console& console);

 private:
  emulator::Outcome run_machine(emulator::Console& console);
  void say_statistics(Seconds elapsed);

  RunSettings settings_;
  emulator::Machine machine_;
  emulator::store::RunLog log_;
  Recorder recorder_;
  monitors::Monitor monitor_;
};

}  // namespace tools
