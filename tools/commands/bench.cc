// sva-emu bench
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "emulator/input_error.h"
#include "policies/registry.h"
#include "tools/bench/workloads.h"
#include "tools/cases/judge.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

constexpr std::string_view kRow = "{:<11}{:>14}  {:<22}{:<22}{:<20}{}\n";
constexpr std::string_view kCostRow = "{:<11}{:>14}  {:<22}{:<22}{}\n";

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  for (const Workload& workload : workloads()) names.push_back(workload.name);
  return names;
}

std::vector<Workload> choose_workloads(const std::vector<std::string>& lists) {
  std::vector<Workload> all = workloads();
  if (lists.empty()) return all;
  std::vector<Workload> chosen;
  for (const std::string& name : split(join(lists, ","), ',')) {
    const auto found = std::ranges::find(all, name, &Workload::name);
    if (found == all.end()) {
      throw emulator::InputError(
          fmt::format("there is no workload '{}'; {}", name, suggestion(name, workload_names())));
    }
    chosen.push_back(*found);
  }
  return chosen;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::string spread(const std::vector<double>& values, std::string_view unit) {
  const auto [lowest, highest] = std::ranges::minmax(values);
  return fmt::format("{:.2f}{} ({:.2f}-{:.2f})", median(values), unit, lowest, highest);
}

// The engines take turns, so that a change in the host's speed touches both.
std::string benchmark(const Workload& workload, double scale, std::uint64_t repeats) {
  std::vector<double> interpreter;
  std::vector<double> jit;
  std::vector<double> ratios;
  cpu::Steps instructions = 0;
  const std::vector<PolicyChoice> policies = parse_policies(policies::default_names());
  for (std::uint64_t repeat = 1; repeat <= repeats; ++repeat) {
    const Sample slow = measure(workload, scale, cpu::Engine::kInterpreter, policies);
    const Sample fast = measure(workload, scale, cpu::Engine::kJit, policies);
    if (const Failures differences = compare_engines(fast.run, slow.run); !differences.empty()) {
      throw std::runtime_error(fmt::format("on {}, {}", workload.name, join(differences, "; ")));
    }
    instructions = slow.instructions;
    interpreter.push_back(slow.time.count());
    jit.push_back(fast.time.count());
    ratios.push_back(slow.time / fast.time);
    say(fmt::format("{}, {} of {}: interpreter {:.2f} s, JIT {:.2f} s", workload.name, repeat,
                    repeats, interpreter.back(), jit.back()));
  }
  const double millions = static_cast<double>(instructions) / 1e6;
  return fmt::format(
      kRow, workload.name, with_commas(instructions), spread(interpreter, " s"), spread(jit, " s"),
      spread(ratios, "x"),
      fmt::format("{:.0f}, {:.0f}", millions / median(interpreter), millions / median(jit)));
}

// The same on the JIT alone, without and with the policies.
std::string cost(const Workload& workload, double scale, std::uint64_t repeats,
                 const std::vector<PolicyChoice>& policies) {
  std::vector<double> without;
  std::vector<double> with;
  std::vector<double> ratios;
  cpu::Steps instructions = 0;
  for (std::uint64_t repeat = 1; repeat <= repeats; ++repeat) {
    const Sample bare = measure(workload, scale, cpu::Engine::kJit, {});
    const Sample guarded = measure(workload, scale, cpu::Engine::kJit, policies);
    if (bare.instructions != guarded.instructions) {
      throw std::runtime_error(fmt::format("on {}, the policies changed the run", workload.name));
    }
    instructions = bare.instructions;
    without.push_back(bare.time.count());
    with.push_back(guarded.time.count());
    ratios.push_back(guarded.time / bare.time);
    say(fmt::format("{}, {} of {}: without {:.2f} s, with {:.2f} s", workload.name, repeat, repeats,
                    without.back(), with.back()));
  }
  return fmt::format(kCostRow, workload.name, with_commas(instructions), spread(without, " s"),
                     spread(with, " s"), spread(ratios, "x"));
}

}  // namespace

ExitStatus bench_command(const Invocation& invocation) {
  std::vector<std::string> lists;
  std::vector<std::string> costed;
  std::uint64_t repeats = 3;
  double scale = 1;
  OptionParser parser("sva-emu bench",
                      "Times programs in the demo guest on the interpreter and on the JIT.",
                      "The default policies are on, and the JIT's time includes compiling.");
  parser.repeated_option("--workload", "LIST", join(workload_names(), ", ") + " (default all)",
                         lists);
  parser.repeated_option("--cost", "POLICIES",
                         "Instead, time the JIT without and with these policies", costed);
  parser.option("--repeats", "N", "Runs on each engine (default 3)",
                [&](const std::string& text) { repeats = parse_whole_number(text, 1, 1000); });
  parser.option("--scale", "FACTOR", "Multiplies the size of the input (default 1)",
                [&](const std::string& text) { scale = parse_number(text, 0.001, 10); });
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;

  if (!costed.empty()) {
    const std::vector<PolicyChoice> policies = parse_policies(costed);
    std::string table =
        fmt::format(kCostRow, "workload", "instructions", "no policy", names_of(policies), "ratio");
    for (const Workload& workload : choose_workloads(lists)) {
      table += cost(workload, scale, repeats, policies);
    }
    print(table + fmt::format("\nMedian (lowest-highest) of {} at scale {}, on the JIT.\n",
                              counted(repeats, "repeat"), scale));
    return ExitStatus::kClean;
  }

  std::string table = fmt::format(kRow, "workload", "instructions", "interpreter", "JIT",
                                  "speed-up", "M instructions/s");
  for (const Workload& workload : choose_workloads(lists)) {
    table += benchmark(workload, scale, repeats);
  }
  print(table + fmt::format("\nMedian (lowest-highest) of {} at scale {}, with policy {}. "
                            "JIT times include compiling.\n",
                            counted(repeats, "repeat"), scale, names_of(default_policies())));
  return ExitStatus::kClean;
}

}  // namespace tools
