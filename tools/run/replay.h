// A recorded run, opened from its log and ready to be run again, in any order of its parts.
//
// A position means the moment when the machine first gets there: timers that are due have fired,
// and no input for that position has been given. A process can hold one Replay or GuestRun at a
// time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/machine.h"
#include "emulator/store/log_reader.h"
#include "monitors/monitor.h"
#include "tools/run/settings.h"

namespace tools {

class OptionParser;
class Snapshots;

struct ReplayOptions {
  std::filesystem::path log = {};
  // Without one: the run of `violation`, or else the last that was recorded.
  std::optional<emulator::store::RunId> run = std::nullopt;
  std::optional<emulator::store::ViolationId> violation = std::nullopt;
  // Where disk images and snapshots are now. Each is known by its contents.
  std::vector<std::filesystem::path> images = {};
  cpu::Engine engine = cpu::Engine::kJit;
  std::vector<PolicyChoice> observers = {};         // besides the run's own policies
  std::vector<std::filesystem::path> symbols = {};  // besides the run's own
  bool trusts_code = false;

  // --run, --image, --engine, --symbols and --trust-code.
  void add_to(OptionParser& parser);
};

class Replay {
 public:
  // The machine, the monitor and the place in the journal. Checkpoints share the pages that they
  // have in common, which lie in a temporary file. They may be dropped in any order.
  struct SavedPoint;
  using Checkpoint = std::shared_ptr<const SavedPoint>;

  enum class Stop : std::uint8_t {
    kReached,
    kPaused,
    kEnded,        // at the end of the recording, whose last digest agreed
    kInterrupted,  // by a signal, while an emulator::StopSignals lives
  };

  // Stands at `start`. Throws InputError or BadLog, which name what is missing or has changed.
  explicit Replay(const ReplayOptions& options);
  ~Replay();

  // For looking and for probes. Only `run_to` may run it, and nothing may change the guest.
  emulator::Machine& machine();
  monitors::Monitor& monitor();
  const Snapshots& snapshots() const;
  // The paths are those of the copies in use.
  const RunSettings& settings() const;
  const emulator::store::LoggedRun& run() const;
  // The same, unless `run` only holds what observers found in this one.
  const emulator::store::LoggedRun& source() const;
  // As the log has them for this run. The step at `instruction` is the one that offends.
  const std::vector<emulator::store::LoggedViolation>& violations() const;

  // Not 0 for a run that began with a snapshot.
  cpu::Steps start() const;
  // For a run that was killed, the last position that it is known to have reached.
  cpu::Steps end() const;
  cpu::Steps position() const;

  // Forwards only. A target at or past `end` finishes the run. Checks the recorded digests on its
  // way, and throws emulator::ReplayDiverged.
  Stop run_to(cpu::Steps target);
  // Makes `run_to` return once the step in progress completes. Safe from every callback.
  void pause();

  // Called in the middle of the offending step, each time that it is run, repeats included.
  void on_violation(ViolationCallback callback);
  // Gets each byte of the guest's output once, however often that part is run.
  void on_output(std::function<void(std::string_view)> callback);
  // Called every few milliseconds of `run_to`, between steps: to look at a socket, say.
  void on_heartbeat(std::function<void()> callback);
  // Hears what the added observers find. Only for a replay that never goes back.
  void report_to(monitors::Sink& sink);

  // Both belong between calls to `run_to`, and take time in proportion to the pages that differ.
  // Restoring goes in either direction. It keeps the caller's probes and watches, and the compiled
  // code of unchanged memory.
  Checkpoint checkpoint();
  void restore(const Checkpoint& checkpoint);
  // What all the live checkpoints take together.
  std::uint64_t checkpoint_bytes() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace tools
