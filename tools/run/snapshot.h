// Snapshots as users have them: a machine's state together with the settings that build it. Every
// failure throws InputError.
#pragma once

#include <filesystem>

#include "emulator/bytes.h"
#include "emulator/machine.h"
#include "emulator/state/snapshot_file.h"
#include "monitors/monitor.h"
#include "tools/run/settings.h"

namespace tools {

// The snapshot's machine, policies and symbols, with all else as in `asked`. That names the
// snapshot, and may bring another share, forwarded ports and more symbols.
RunSettings resumed(const RunSettings& asked);
// Policies that are named replace the snapshot's, and then deny unless --audit is given too.
RunSettings with_snapshot(const RunSettings& asked, bool names_policies);

// Joins a new machine and its monitor, so that they are saved together, and loads
// `settings.restore` if there is one. It has two steps so that a bad snapshot is known before the
// monitor has a log to write to.
class Snapshots {
 public:
  Snapshots(emulator::Machine& machine, const RunSettings& settings);
  void attach(monitors::Monitor& monitor);

  void save(const SaveRequest& request) const;
  // Without settings, for a run that is given them otherwise.
  void save_state(const std::filesystem::path& file) const;

 private:
  emulator::Machine& machine_;
  const RunSettings& settings_;
  emulator::Bytes fields_;
  emulator::PageMarks restored_;
};

// Before a run, so that its work is not lost for want of a place.
void require_savable(const RunSettings& settings, const SaveRequest& request);

}  // namespace tools
