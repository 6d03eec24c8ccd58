#include "tools/bench/sample.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tools/cases/judge.h"
#include "tools/cases/transcript.h"
#include "tools/output.h"

namespace tools {

LineEnd start_of_command(const CaseRun& run, std::size_t index) {
  const std::string text = plain_text(run.console);
  const std::string before = text.substr(0, text.find(command_marker(index)));
  return run.line_ends.at(static_cast<std::size_t>(std::ranges::count(before, '\n')));
}

Sample measure(std::string_view workload, Job job, const Variant& variant) {
  variant.apply(job);
  CaseRun run = run_case(job.test, job.test.settings);
  if (const Failures failures = judge(job.test, job.test.expect, run); !failures.empty()) {
    print(explain(failures, run));
    throw std::runtime_error(fmt::format("{} went wrong with {}", workload, variant.name));
  }
  const LineEnd start = start_of_command(run, job.timed_command);
  const LineEnd end = start_of_command(run, job.timed_command + 1);
  return {.time = end.host_time - start.host_time,
          .cpu_time = end.cpu_time - start.cpu_time,
          .instructions = end.instruction - start.instruction,
          .run = std::move(run)};
}

}  // namespace tools
