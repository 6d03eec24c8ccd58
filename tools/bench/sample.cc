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

std::vector<Sample> measure(std::string_view workload, const Job& job,
                            const std::vector<Variant>& variants) {
  std::vector<TestCase> tests;
  for (const Variant& variant : variants) {
    Job varied = job;
    variant.apply(varied);
    tests.push_back(std::move(varied.test));
  }
  std::vector<Sample> samples;
  for (CaseRun& run : run_cases_by_turns(tests)) {
    const TestCase& test = tests[samples.size()];
    if (const Failures failures = judge(test, test.expect, run); !failures.empty()) {
      print(explain(failures, run));
      throw std::runtime_error(
          fmt::format("{} went wrong with {}", workload, variants[samples.size()].name));
    }
    const LineEnd start = start_of_command(run, job.timed_command);
    const LineEnd end = start_of_command(run, job.timed_command + 1);
    samples.push_back({.time = end.host_time - start.host_time,
                       .cpu_time = end.cpu_time - start.cpu_time,
                       .instructions = end.instruction - start.instruction,
                       .run = std::move(run)});
  }
  return samples;
}

}  // namespace tools
