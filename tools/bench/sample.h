// One run of a benchmark's job.
#pragma once

#include <string_view>

#include "tools/bench/workloads.h"
#include "tools/cases/case_run.h"

namespace tools {

// Of the timed command, but for `run`.
struct Sample {
  Seconds time = {};
  Seconds cpu_time = {};  // of the thread that runs the guest
  cpu::Steps instructions = 0;
  CaseRun run = {};
};

LineEnd start_of_command(const CaseRun& run, std::size_t index);

// Boots a fresh guest. Throws if a policy does not arm or objects, or the check fails.
Sample measure(std::string_view workload, Job job, const Variant& variant);

}  // namespace tools
