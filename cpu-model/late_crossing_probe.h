#pragma once

#include "cpu-model/crossing_probe.h"

namespace cpu {

// A crossing probe that runs after the others, and so sees the registers as they have left them.
struct LateCrossingProbe {
  void operator()(const Crossing& crossing) const { probe(crossing); }

  CrossingProbe probe;
};

}  // namespace cpu
