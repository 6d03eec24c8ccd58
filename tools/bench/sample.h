// One run of a benchmark's job.
#pragma once

#include <string_view>
#include <vector>

#include "tools/bench/statistics.h"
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

// Boots a fresh guest for each variant, and runs them by turns. Throws if a policy does not arm or
// objects, or a check fails.
std::vector<Sample> measure(std::string_view workload, const Job& job,
                            const std::vector<Variant>& variants);

}  // namespace tools
