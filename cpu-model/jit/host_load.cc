#include "cpu-model/jit/host_load.h"

#include <cstdint>
#include <fstream>

namespace cpu {

ThreadTimes ThreadTimes::of_this_thread() {
  std::int64_t running = 0;
  std::int64_t queued = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> queued;
  return {.running = std::chrono::nanoseconds(running), .queued = std::chrono::nanoseconds(queued)};
}

}  // namespace cpu
