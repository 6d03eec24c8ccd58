// Lets a replay go backwards: it keeps checkpoints on the way, and runs forwards from the nearest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "tools/run/replay.h"

namespace tools::debugger {

struct TimelineLimits {
  cpu::Steps interval = 1U << 24;  // a fraction of a second, even with no compiled code
  // Past either, checkpoints are dropped, more of them the further they are from the present.
  std::size_t checkpoints = 1024;
  std::uint64_t bytes = std::uint64_t{4} << 30;
};

// The calls that run the guest give false if `pause` cut them short, and throw Interrupted after a
// signal.
class Timeline {
 public:
  // The replay must stand at its start, and from now on be moved through this object only.
  explicit Timeline(Replay& replay, TimelineLimits limits = {});

  Replay& replay() const { return replay_; }
  cpu::Steps position() const { return replay_.position(); }
  // For a run that was killed, it may turn out to be a step before Replay::end.
  cpu::Steps end() const { return end_; }
  std::size_t checkpoint_count() const { return checkpoints_.size(); }

  // Runs every step from here up to `target`, or to the end.
  bool run_to(cpu::Steps target);
  // In either direction, by the shortest way. A target outside the recording means its edge.
  bool go_to(cpu::Steps target);
  // Goes to the last checkpoint before `position`, which must lie after the start.
  void rewind_before(cpu::Steps position);
  // Takes effect once the step in progress completes. Safe from every callback.
  void pause();

 private:
  void keep_checkpoint();
  void drop_least_useful();

  Replay& replay_;
  TimelineLimits limits_;
  cpu::Steps end_;
  std::map<cpu::Steps, Replay::Checkpoint> checkpoints_;
  bool paused_ = false;
};

}  // namespace tools::debugger
