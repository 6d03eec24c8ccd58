// How long control stays in a region, by replaying a trace as if the region had run.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu-model/core/dispatcher.h"
#include "cpu-model/jit/region.h"

namespace cpu {

struct Stays {
  std::uint64_t count = 0;
  std::uint64_t steps = 0;

  // Entering and leaving cost about what a region saves in 300 steps, most of it in misses of the
  // host's caches and predictors. Between these two, an entry is left as it is.
  bool repay_entering() const { return steps >= count * 600; }
  bool waste_time() const { return count >= 4 && steps < count * 200; }
};

// By the block at which they begin.
std::vector<Stays> stays_in(const Region& region, std::span<const Visit> trace);

}  // namespace cpu
