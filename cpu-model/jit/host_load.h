// Whether the compiler has a host core to itself. If it has, compiling is free. If not, it takes
// its time from the guest, or from the other guests of a test suite.
#pragma once

#include <chrono>

namespace cpu {

// How a thread has fared with the host's scheduler.
struct ThreadTimes {
  std::chrono::nanoseconds running{0};
  std::chrono::nanoseconds queued{0};  // ready, but without a core

  // Since the calling thread began. Zeros where the host does not say.
  static ThreadTimes of_this_thread();
};

class HostLoad {
 public:
  // Each compilation weighs more than those before it.
  void note(ThreadTimes compilation) {
    recent_ = {.running = (recent_.running * 3 / 4) + compilation.running,
               .queued = (recent_.queued * 3 / 4) + compilation.queued};
  }
  bool has_spare_core() const { return recent_.queued * 4 <= recent_.running; }

 private:
  ThreadTimes recent_;
};

}  // namespace cpu
