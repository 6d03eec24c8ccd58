// sva-emu bench
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "emulator/input_error.h"
#include "policies/registry.h"
#include "tools/bench/sample.h"
#include "tools/bench/suite/suite.h"
#include "tools/bench/workloads.h"
#include "tools/cases/judge.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

constexpr std::string_view kRow = "{:<11}{:>14}  {:<21} {:<21} {:<19} {}\n";
constexpr std::string_view kCostRow = "{:<13} {:<14}{:>14}  {:<21} {:<21} {:<21} {}\n";

std::vector<std::string> names_of(const std::vector<Workload>& some) {
  std::vector<std::string> names;
  for (const Workload& workload : some) names.push_back(workload.name);
  return names;
}

std::vector<Workload> choose_workloads(const std::vector<std::string>& lists) {
  std::vector<Workload> all = workloads();
  if (lists.empty()) {
    std::erase_if(
        all, [](const Workload& workload) { return !workload.variants.empty() || workload.table; });
    return all;
  }
  std::vector<Workload> chosen;
  for (const std::string& name : split(join(lists, ","), ',')) {
    const auto found = std::ranges::find(all, name, &Workload::name);
    if (found == all.end()) {
      throw emulator::InputError(
          fmt::format("there is no workload '{}'; {}", name, suggestion(name, names_of(all))));
    }
    chosen.push_back(*found);
  }
  return chosen;
}

using Samples = std::vector<Sample>;

std::vector<Samples> take_samples(const Workload& workload, const std::vector<Variant>& variants,
                                  double scale, std::uint64_t repeats) {
  const ScratchFolder folder;
  const Job job = workload.prepare(scale, folder);
  std::vector<Samples> samples(variants.size());
  for (std::uint64_t repeat = 1; repeat <= repeats; ++repeat) {
    std::vector<Sample> taken = measure(workload.name, job, variants);
    for (std::size_t index = 0; index < variants.size(); ++index) {
      const Sample& sample = samples[index].emplace_back(std::move(taken[index]));
      say(fmt::format("{}, {} of {}, {}: {:.2f} s, {:.2f} s of CPU", workload.name, repeat, repeats,
                      variants[index].name, sample.time.count(), sample.cpu_time.count()));
    }
  }
  return samples;
}

std::vector<double> seconds(const Samples& samples, Seconds Sample::* clock) {
  std::vector<double> values;
  for (const Sample& sample : samples) values.push_back((sample.*clock).count());
  return values;
}

// Within each repeat.
std::vector<double> ratios(const Samples& above, const Samples& below, Seconds Sample::* clock) {
  std::vector<double> values;
  for (std::size_t i = 0; i < above.size(); ++i) {
    values.push_back(above[i].*clock / below[i].*clock);
  }
  return values;
}

Variant on_engine(const std::string& name, cpu::Engine engine) {
  return {name, [engine](Job& job) {
            job.test.settings.policies = parse_policies(policies::default_names());
            job.test.settings.machine.processors.engine.engine = engine;
          }};
}

std::string speed_row(const Workload& workload, double scale, std::uint64_t repeats) {
  const std::vector<Samples> samples = take_samples(
      workload,
      {on_engine("interpreter", cpu::Engine::kInterpreter), on_engine("JIT", cpu::Engine::kJit)},
      scale, repeats);
  const Samples& slow = samples[0];
  const Samples& fast = samples[1];
  for (std::size_t i = 0; i < repeats; ++i) {
    if (const Failures found = compare_engines(fast[i].run, slow[i].run); !found.empty()) {
      throw std::runtime_error(fmt::format("on {}, {}", workload.name, join(found, "; ")));
    }
  }
  const std::vector<double> interpreter = seconds(slow, &Sample::time);
  const std::vector<double> jit = seconds(fast, &Sample::time);
  const double millions = static_cast<double>(slow[0].instructions) / 1e6;
  return fmt::format(
      kRow, workload.name, with_commas(slow[0].instructions), spread(interpreter, " s"),
      spread(jit, " s"), spread(ratios(slow, fast, &Sample::time), "x"),
      fmt::format("{:.0f}, {:.0f}", millions / median(interpreter), millions / median(jit)));
}

// On the JIT alone, against the first variant.
std::string cost_rows(const Workload& workload, const std::vector<Variant>& variants, double scale,
                      std::uint64_t repeats) {
  const std::vector<Samples> samples = take_samples(workload, variants, scale, repeats);
  std::string rows;
  for (std::size_t i = 0; i < variants.size(); ++i) {
    const auto ratio = [&](Seconds Sample::* clock) {
      return i == 0 ? "-" : spread(ratios(samples[i], samples[0], clock), "x", 3);
    };
    rows += fmt::format(
        kCostRow, workload.name, variants[i].name, with_commas(samples[i][0].instructions),
        spread(seconds(samples[i], &Sample::time), " s"), ratio(&Sample::time),
        spread(seconds(samples[i], &Sample::cpu_time), " s"), ratio(&Sample::cpu_time));
  }
  return rows;
}

}  // namespace

ExitStatus bench_command(const Invocation& invocation) {
  std::vector<std::string> lists;
  std::vector<std::string> costed;
  std::uint64_t repeats = 3;
  double scale = 1;
  suite::Options suite_options;
  OptionParser parser("sva-emu bench",
                      "Times one guest's workloads side by side on sva-emu, QEMU and Bochs.",
                      "--workload and --cost run in the demo guest instead, on sva-emu alone, and "
                      "take only --repeats and --scale.");
  const std::vector<std::string> suite_option_names = suite::add_options(parser, suite_options);
  parser.repeated_option(
      "--workload", "LIST",
      fmt::format("Compare the engines on {}; or make the workload's own "
                  "comparison. All are: {}",
                  join(names_of(choose_workloads({})), ", "), join(names_of(workloads()), ", ")),
      lists);
  parser.repeated_option("--cost", "POLICIES", "Time the JIT without and with these policies",
                         costed);
  parser.option("--repeats", "N", "Runs of each kind (default 3)",
                [&](const std::string& text) { repeats = parse_whole_number(text, 1, 1000); });
  parser.option("--scale", "FACTOR", "Multiplies the size of the input (default 1)",
                [&](const std::string& text) { scale = parse_number(text, 0.001, 10); });
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (lists.empty() && costed.empty()) {
    suite::run(suite_options, scale, repeats);
    return ExitStatus::kClean;
  }
  for (const std::string& name : suite_option_names) {
    if (parser.given(name)) {
      throw emulator::InputError(
          name + " is for the suite, and cannot be combined with --workload or --cost");
    }
  }

  const std::vector<Variant> cost =
      costed.empty() ? std::vector<Variant>()
                     : std::vector{with_policies({}), with_policies(parse_policies(costed))};
  std::string speeds;
  std::string costs;
  for (const Workload& workload : choose_workloads(lists)) {
    if (workload.table) {
      if (!cost.empty())
        throw emulator::InputError(workload.name + " cannot be combined with --cost");
      print(workload.table(scale, repeats));
    } else if (const auto& variants = cost.empty() ? workload.variants : cost; variants.empty()) {
      speeds += speed_row(workload, scale, repeats);
    } else {
      costs += cost_rows(workload, variants, scale, repeats);
    }
  }

  const std::string method =
      fmt::format("\nMedian (lowest-highest) of {} at scale {}", counted(repeats, "repeat"), scale);
  if (!speeds.empty()) {
    print(fmt::format(kRow, "workload", "instructions", "interpreter", "JIT", "speed-up",
                      "M instructions/s") +
          fmt::format("{}{}, with policy {}. JIT times include compiling.\n", speeds, method,
                      tools::names_of(default_policies())));
  }
  if (!costs.empty()) {
    print(
        fmt::format(kCostRow, "workload", "with", "instructions", "time", "ratio", "CPU time",
                    "ratio") +
        fmt::format("{}{}, on the JIT. CPU time is that of the guest's thread.\n", costs, method));
  }
  return ExitStatus::kClean;
}

}  // namespace tools
