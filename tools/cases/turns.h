// Gives child processes the host in short turns, so that whatever changes its speed changes theirs
// alike. A turn stops all of a child's threads, its compiler's too.
#pragma once

#include <sys/types.h>

#include <span>

#include "tools/run/settings.h"

namespace tools {

// What a child and its parent both know of its turns. Make it before the fork.
class Pace {
 public:
  Pace();
  ~Pace();
  Pace(const Pace&) = delete;
  Pace& operator=(const Pace&) = delete;

  // The host's clock, without the time between turns.
  Seconds now() const;
  void add_wait(Seconds wait);

  // A child gets no turn while another has passed fewer.
  unsigned milestones() const;
  void pass_milestone();

 private:
  struct Shared;
  Shared* shared_;
};

struct Runner {
  pid_t child = 0;
  Pace* pace = nullptr;
};

// Until all have ended, or have been told to on a stop signal. It reaps none.
void take_turns(std::span<const Runner> runners);

}  // namespace tools
