#include "tools/bench/workloads.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <utility>

#include "tools/cases/judge.h"
#include "tools/cases/transcript.h"
#include "tools/output.h"

namespace tools {
namespace {

constexpr std::size_t kTimedCommand = 1;

TestCase case_for(const Workload& workload, double scale,
                  const std::vector<PolicyChoice>& policies) {
  const auto bytes = static_cast<std::uint64_t>(static_cast<double>(workload.input_bytes) * scale);
  TestCase test = {
      .settings = {.seed = 1, .policies = policies, .log = {}},
      .commands = {fmt::format("cd /tmp && sample-text {} >input", bytes), workload.timed,
                   fmt::format("test $? = 0 && test $(stat -c %s input) = {} && {} && echo correct",
                               bytes, workload.check)},
      .expect = {.output = {"\ncorrect\n"}}};
  use_demo_guest(test.settings);
  return test;
}

LineEnd start_of_command(const CaseRun& run, std::size_t index) {
  const std::string text = plain_text(run.console);
  const std::string before = text.substr(0, text.find(command_marker(index)));
  return run.line_ends.at(static_cast<std::size_t>(std::ranges::count(before, '\n')));
}

}  // namespace

std::vector<Workload> workloads() {
  return {{.name = "bzip2",
           .input_bytes = 18'000'000,
           .timed = "/bin/bzip2 -9 <input >output",
           .check = "/bin/bzip2 -d <output | cmp - input"},
          // Eight passes keep the check, by BusyBox's separate implementation, short.
          {.name = "sha256sum",
           .input_bytes = 12'000'000,
           .timed = "/bin/sha256sum input input input input input input input input >output",
           .check = "test $(grep -cxF \"$(busybox sha256sum input)\" output) = 8"},
          // A million reads and a million writes.
          {.name = "syscalls",
           .input_bytes = 16'000'000,
           .timed = "dd if=input of=output bs=16 2>/dev/null",
           .check = "cmp input output"}};
}

Sample measure(const Workload& workload, double scale, cpu::Engine engine,
               const std::vector<PolicyChoice>& policies) {
  TestCase test = case_for(workload, scale, policies);
  test.settings.machine.processors.engine.engine = engine;
  CaseRun run = run_case(test, test.settings);
  if (const Failures failures = judge(test, test.expect, run); !failures.empty()) {
    print(explain(failures, run));
    throw std::runtime_error(
        fmt::format("{} went wrong with --engine {}", workload.name, name_of(engine)));
  }
  const LineEnd start = start_of_command(run, kTimedCommand);
  const LineEnd end = start_of_command(run, kTimedCommand + 1);
  return {.time = end.host_time - start.host_time,
          .instructions = end.instruction - start.instruction,
          .run = std::move(run)};
}

}  // namespace tools
