// What `sva-emu bench` runs in the demo guest, and how one run is measured.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cpu-model/engine.h"
#include "tools/cases/case_run.h"

namespace tools {

// Shell commands. The file `input` holds that many bytes of sample text.
struct Workload {
  std::string name;
  std::uint64_t input_bytes = 0;
  std::string timed;
  std::string check;  // succeeds only if the timed command's output is right
};

std::vector<Workload> workloads();

struct Sample {
  Seconds time = {};
  cpu::Steps instructions = 0;
  CaseRun run = {};
};

// Boots a fresh guest. Throws if a policy does not arm or objects, or the check fails.
Sample measure(const Workload& workload, double scale, cpu::Engine engine,
               const std::vector<PolicyChoice>& policies);

}  // namespace tools
