#include "monitors/frames/frame_watch.h"

#include <utility>

#include "monitors/hooks.h"
#include "monitors/probe_tally.h"

namespace monitors {

FrameWatch::FrameWatch(Hardware& hardware, KernelMap& map, sva::FrameType type, sva::Access access,
                       sva::Context::Watcher watcher)
    : gate_(hardware.memory()),
      type_(type),
      what_(access == sva::Access::kWrite ? emulator::Watch::kWrites : emulator::Watch::kReads),
      watcher_(gate_.add_watcher(ProbeTally::counted(
          emulator::Watcher{.allow =
                                [watcher = std::move(watcher)](const emulator::MemoryAccess& seen) {
                                  return watcher(for_policies(seen)).allows();
                                }}))),
      subscription_(map, [this](const Region& region, KernelMap::Change change, bool) {
        set(region, change == KernelMap::Change::kAdded ? what_ : emulator::Watch::kNothing);
      }) {
  for (const auto& [first, region] : map.regions()) {
    set(region, what_);
  }
}

FrameWatch::~FrameWatch() {
  gate_.unwatch_all(watcher_);
}

// A run of frames at a time, because each call scans the TLBs.
void FrameWatch::set(const Region& region, emulator::Watch what) {
  if (region.type != type_ || !region.is_guarded) {
    return;
  }
  const std::vector<sva::Physical>& frames = region.frames;
  for (std::size_t first = 0, end = 1; first < frames.size(); first = end++) {
    while (end < frames.size() && frames[end] == frames[end - 1] + sva::kPageSize) {
      ++end;
    }
    gate_.watch(watcher_, cpu::Physical(frames[first].value()), (end - first) * sva::kPageSize,
                what);
  }
}

}  // namespace monitors
