#pragma once

#include <vector>

#include "cpu-model/probe.h"

namespace cpu {

// A mapping probe for what user mode fetches. While there is no other kind, the other uses cost
// nothing.
struct UserFetchProbe {
  Verdict operator()(MappingUse& use) const {
    return use.by_user && use.access == Access::kFetch ? probe(use) : Verdict::kAllow;
  }

  MappingProbe probe;
  // By frame number, those that it would simply allow. It need not be asked about them.
  const std::vector<bool>* allowed_frames = nullptr;
};

}  // namespace cpu
