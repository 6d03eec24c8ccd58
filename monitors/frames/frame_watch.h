// A watch on every guarded frame of one type, which follows the map as regions come and go.
#pragma once

#include "monitors/frames/kernel_map.h"
#include "sva/policy.h"

namespace monitors {

class FrameWatch {
 public:
  FrameWatch(Hardware& hardware, KernelMap& map, sva::FrameType type, sva::Access access,
             sva::Context::Watcher watcher);
  ~FrameWatch();
  FrameWatch(const FrameWatch&) = delete;
  FrameWatch& operator=(const FrameWatch&) = delete;

 private:
  void set(const Region& region, emulator::Watch what);

  emulator::MemoryGate& gate_;
  sva::FrameType type_;
  emulator::Watch what_;
  emulator::WatcherId watcher_;
  KernelMap::Subscription subscription_;
};

}  // namespace monitors
