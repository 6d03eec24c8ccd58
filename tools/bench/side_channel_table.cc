#include "tools/bench/side_channel_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "cpu-model/cache.h"
#include "tools/bench/sample.h"
#include "tools/bench/suite/guest.h"
#include "tools/cases/judge.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

struct Program {
  std::string_view name;
  std::string_view path;
  double size;              // at scale 1
  std::string_view set_up;  // these three have it as $size
  std::string_view timed;
  std::string_view check;
};

// The paper signs with gpg, which would need its agent.
constexpr std::array<Program, 4> kPrograms = {
    {{"RandomAccess", "/bin/random-access", 200, ":", "random-access $size", ":"},
     {"bzip2", "/bin/bzip2", 4e6, "sample-text $size >input", "bzip2 <input >packed",
      "busybox bunzip2 <packed | cmp - input"},
     {"gpg", "/bin/gpg", 8e6,
      "sample-text $size >input; "
      "gpg='gpg -q --batch --no-autostart --pinentry-mode loopback --passphrase x --s2k-count "
      "65536'",
      "$gpg -c <input >sealed && $gpg -d <sealed >output", "cmp input output"},
     {"compiler", "/bin/cc1", 1, ":",
      "for _ in $(seq $size); do cc1 -quiet -O2 -fpreprocessed /suite/source.i -o out.s; done",
      "cmp out.s /suite/expected/compiler"}}};
constexpr std::size_t kCommandsInProgram = 3;

struct System {
  std::string_view name;
  std::string_view policy;
  bool has_cache = true;
};

// Each defence is compared with the first, and the first with the last.
constexpr std::array<System, 5> kSystems = {{{"ghost", "ghost"},
                                             {"+ page tables", "side-channel-pages"},
                                             {"+ cache", "side-channel-cache"},
                                             {"+ both", "side-channel"},
                                             {"ghost, no model", "ghost", false}}};

constexpr std::string_view kRow = "{:<14}{:<17}{:>15}{:>13}{:>16}{:>8}  {:<22}{}\n";

struct Cost {
  cpu::Steps instructions = 0;
  std::uint64_t misses = 0;
  std::vector<double> seconds = {};  // of each repeat

  std::uint64_t cycles() const { return instructions + (misses * cpu::Cache::kMissCycles); }
};
using Costs = std::array<std::array<Cost, kSystems.size()>, kPrograms.size()>;

TestCase case_for(const System& system, double scale) {
  TestCase test = {.settings = {.seed = 1, .log = {}, .record = false}};
  for (const Program& program : kPrograms) {
    test.commands.push_back(fmt::format(
        "cd /tmp; size={}; {}", std::max(1LL, std::llround(program.size * scale)), program.set_up));
    test.commands.emplace_back(program.timed);
    test.commands.push_back(
        fmt::format("test $? = 0 && {} && echo {} was right", program.check, program.name));
    test.expect.output.push_back(fmt::format("{} was right", program.name));
    protect(test.settings, std::vector{parse_protected(program.path)});
  }
  choose(test.settings.policies, {.name = std::string(system.policy), .named = true});
  if (system.has_cache) test.settings.machine.processors.cache.emplace();
  test.settings.machine.initrd = suite::stock_guest().initrd;
  test.files["/bin/random-access"] = demo_guest_folder() / "programs/channels/bin/random-access";
  use_demo_guest(test.settings);
  return test;
}

void add_run(Costs& costs, std::size_t system, const TestCase& test, const CaseRun& run) {
  if (const Failures failures = judge(test, test.expect, run); !failures.empty()) {
    print(explain(failures, run));
    throw std::runtime_error(
        fmt::format("side-channel went wrong with {}", kSystems.at(system).name));
  }
  for (std::size_t program = 0; program < kPrograms.size(); ++program) {
    const LineEnd start = start_of_command(run, (program * kCommandsInProgram) + 1);
    const LineEnd end = start_of_command(run, (program * kCommandsInProgram) + 2);
    Cost& cost = costs.at(program).at(system);
    cost.instructions = end.instruction - start.instruction;
    cost.misses = end.cache_misses - start.cache_misses;
    cost.seconds.push_back((end.host_time - start.host_time).count());
  }
}

std::vector<double> time_ratios(const Cost& above, const Cost& below) {
  std::vector<double> ratios;
  for (std::size_t i = 0; i < above.seconds.size(); ++i) {
    ratios.push_back(above.seconds[i] / below.seconds[i]);
  }
  return ratios;
}

std::string row(const Program& program, const System& system, const Cost& cost, const Cost& base) {
  const auto modelled = [&](const std::string& cell) { return system.has_cache ? cell : "-"; };
  const double ratio = static_cast<double>(cost.cycles()) / static_cast<double>(base.cycles());
  return fmt::format(kRow, program.name, system.name, with_commas(cost.instructions),
                     modelled(with_commas(cost.misses)), modelled(with_commas(cost.cycles())),
                     modelled(fmt::format("{:.3f}x", ratio)), spread(cost.seconds, " s"),
                     modelled(spread(time_ratios(cost, base), "x")));
}

}  // namespace

std::string side_channel_table(double scale, std::uint64_t repeats) {
  std::vector<TestCase> tests;
  tests.reserve(kSystems.size());
  for (const System& system : kSystems) tests.push_back(case_for(system, scale));
  Costs costs;
  for (std::uint64_t repeat = 1; repeat <= repeats; ++repeat) {
    const std::vector<CaseRun> runs = run_cases_by_turns(tests);
    for (std::size_t i = 0; i < runs.size(); ++i) add_run(costs, i, tests[i], runs[i]);
    say(fmt::format("side-channel, {} of {}", repeat, repeats));
  }
  std::string table = fmt::format(kRow, "workload", "with", "instructions", "misses",
                                  "modelled cycles", "ratio", "host time", "ratio");
  for (std::size_t program = 0; program < kPrograms.size(); ++program) {
    for (std::size_t system = 0; system < kSystems.size(); ++system) {
      table += row(kPrograms.at(program), kSystems.at(system), costs.at(program).at(system),
                   costs.at(program).front());
    }
  }
  table += "\nHost time with the model, over time without it:\n";
  for (std::size_t program = 0; program < kPrograms.size(); ++program) {
    table +=
        fmt::format("{:<14}{}\n", kPrograms.at(program).name,
                    spread(time_ratios(costs.at(program).front(), costs.at(program).back()), "x"));
  }
  return table + fmt::format(
                     "\nMedian (lowest-highest) of {} at scale {}, on the JIT. A cycle is an "
                     "instruction, and a miss takes {}.\n",
                     counted(repeats, "repeat"), scale, cpu::Cache::kMissCycles);
}

}  // namespace tools
