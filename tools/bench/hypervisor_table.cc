#include "tools/bench/hypervisor_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tools/bench/sample.h"
#include "tools/cases/judge.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

struct Operation {
  std::string_view name;
  int in_paper;  // per cent
};
// In the order of guest-images/xen/domain.c.
constexpr auto kOperations = std::to_array<Operation>(
    {{"hypercall", 95}, {"EPT fault", 36}, {"IPI to itself", 36}, {"IPI to another", 19}});
// The last is what Ombro enforces.
constexpr auto kPolicies = std::to_array({"none", "hypervisor", "mmu,cfi,hypervisor"});
constexpr double kRounds = 30'000;
constexpr std::string_view kRow = "{:<16}{:<11}{:<24}{:<24}{}\n";

TestCase case_for(const std::string& policies, std::uint64_t rounds) {
  TestCase test = {.settings = {.seed = 1, .log = {}}, .expect = {.output = {"\ncorrect\n"}}};
  emulator::MachineOptions& machine = test.settings.machine;
  machine.kernel = demo_guest_folder() / "xen";
  machine.command_line = "console=com1 dom0=pvh dom0-iommu=none dom0_mem=32M no_timer_check";
  machine.modules = {{demo_guest_folder() / "xen-domain", fmt::format("bench {}", rounds)}};
  machine.memory_bytes = parse_memory("256M");
  machine.processors.count = 2;
  test.settings.policies = parse_policies(std::vector{policies});
  return test;
}

// Each operation's warm-up comes before it.
double seconds_of(const CaseRun& run, std::size_t operation) {
  return (start_of_command(run, (2 * operation) + 2).cpu_time -
          start_of_command(run, (2 * operation) + 1).cpu_time)
      .count();
}

using Repeats = std::vector<std::vector<CaseRun>>;

std::string overhead(const Repeats& repeats, std::size_t operation, std::size_t policies) {
  std::vector<double> values;
  for (const std::vector<CaseRun>& runs : repeats) {
    values.push_back(
        100 * (seconds_of(runs.at(policies), operation) / seconds_of(runs[0], operation) - 1));
  }
  const auto [lowest, highest] = std::ranges::minmax(values);
  return fmt::format("{:.0f}% ({:.0f} to {:.0f})", median(values), lowest, highest);
}

}  // namespace

std::string hypervisor_table(double scale, std::uint64_t repeats) {
  const auto rounds = static_cast<std::uint64_t>(std::ceil(kRounds * scale));
  std::vector<TestCase> tests;
  tests.reserve(kPolicies.size());
  for (const char* policies : kPolicies) tests.push_back(case_for(policies, rounds));
  Repeats all;
  while (all.size() < repeats) {
    const std::vector<CaseRun>& runs = all.emplace_back(run_cases_by_turns(tests));
    for (std::size_t i = 0; i < tests.size(); ++i) {
      if (const Failures failures = judge(tests[i], tests[i].expect, runs[i]); !failures.empty()) {
        print(explain(failures, runs[i]));
        throw std::runtime_error(fmt::format("hypervisor went wrong with {}", kPolicies.at(i)));
      }
    }
    say(fmt::format("hypervisor, {} of {}", all.size(), repeats));
  }

  std::string table =
      fmt::format(kRow, "operation", kPolicies[0], kPolicies[1], kPolicies[2], "Ombro");
  for (std::size_t operation = 0; operation < kOperations.size(); ++operation) {
    std::vector<double> each;
    for (const std::vector<CaseRun>& runs : all) {
      each.push_back(1e6 * seconds_of(runs[0], operation) / static_cast<double>(rounds));
    }
    const auto [name, in_paper] = kOperations.at(operation);
    table +=
        fmt::format(kRow, name, fmt::format("{:.1f} us", median(each)), overhead(all, operation, 1),
                    overhead(all, operation, 2), fmt::format("{}%", in_paper));
  }
  return table + fmt::format(
                     "\nHost time under emulation: CPU time of the guest's thread on the JIT, and "
                     "what the policies add to it.\nMedian (lowest to highest) of {} of {} rounds. "
                     "Ombro's figures are cycles on real hardware.\n",
                     counted(repeats, "repeat"), with_commas(rounds));
}

}  // namespace tools
