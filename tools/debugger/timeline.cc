#include "tools/debugger/timeline.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "cpu-model/check.h"
#include "tools/exit_status.h"

namespace tools::debugger {
namespace {

// Whoever goes back once will step back again, so a checkpoint is left this part of an interval
// before the target.
constexpr cpu::Steps kNearFraction = 64;
// Within about this many intervals of the present, checkpoints are thinned evenly.
constexpr double kEvenIntervals = 64;

}  // namespace

Timeline::Timeline(Replay& replay, TimelineLimits limits)
    : replay_(replay), limits_(limits), end_(replay.end()) {
  cpu::check(replay.position() == replay.start(), "a timeline begins at the start");
  keep_checkpoint();
}

bool Timeline::run_to(cpu::Steps target) {
  target = std::min(target, end_);
  paused_ = false;
  while (position() < target && !paused_) {
    const cpu::Steps due = (position() / limits_.interval + 1) * limits_.interval;
    const Replay::Stop stop = replay_.run_to(std::min(target, due));
    if (stop == Replay::Stop::kInterrupted) throw Interrupted("the replay was interrupted");
    if (stop == Replay::Stop::kEnded) {
      end_ = position();
      break;
    }
    if (position() == due && due < end_) keep_checkpoint();
  }
  return !paused_;
}

bool Timeline::go_to(cpu::Steps target) {
  target = std::clamp(target, replay_.start(), end_);
  const auto& [nearest, checkpoint] = *std::prev(checkpoints_.upper_bound(target));
  if (position() > target || position() < nearest) replay_.restore(checkpoint);
  const cpu::Steps near = limits_.interval / kNearFraction;
  if (target - nearest > 2 * near && target - position() > near) {
    if (!run_to(target - near)) return false;
    keep_checkpoint();
  }
  return run_to(target);
}

void Timeline::rewind_before(cpu::Steps position) {
  cpu::check(position > replay_.start(), "there is something before the position");
  replay_.restore(std::prev(checkpoints_.lower_bound(position))->second);
}

void Timeline::pause() {
  paused_ = true;
  replay_.pause();
}

void Timeline::keep_checkpoint() {
  if (checkpoints_.contains(position())) return;
  checkpoints_.emplace(position(), replay_.checkpoint());
  // The first, the last and the present one stay.
  while (checkpoints_.size() > 3 && (checkpoints_.size() > limits_.checkpoints ||
                                     replay_.checkpoint_bytes() > limits_.bytes)) {
    drop_least_useful();
  }
}

void Timeline::drop_least_useful() {
  const cpu::Steps now = position();
  auto victim = checkpoints_.end();
  double least = std::numeric_limits<double>::infinity();
  for (auto at = std::next(checkpoints_.begin()); std::next(at) != checkpoints_.end(); ++at) {
    const auto gap = static_cast<double>(std::next(at)->first - std::prev(at)->first);
    const auto distance = static_cast<double>(std::max(at->first, now) - std::min(at->first, now));
    const double use = gap / (distance + (kEvenIntervals * static_cast<double>(limits_.interval)));
    if (at->first != now && use < least) {
      least = use;
      victim = at;
    }
  }
  checkpoints_.erase(victim);
}

}  // namespace tools::debugger
