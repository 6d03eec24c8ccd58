#include "tools/bench/suite/suite.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "emulator/input_error.h"
#include "tools/bench/suite/probe_counts.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

using emulator::InputError;
using Names = std::vector<std::string>;

constexpr double kSlowShare = 0.25;

template <typename Named>
Names names_in(const std::vector<Named>& some) {
  Names names;
  for (const Named& each : some) names.push_back(each.name);
  return names;
}

// In the order of `all`. No list stands for all.
template <typename Named>
std::vector<Named> chosen_from(std::vector<Named> all, const Names& lists, std::string_view kind) {
  const Names wanted = lists.empty() ? Names{"all"} : split(join(lists, ","), ',');
  const Names names = names_in(all);
  for (const std::string& name : wanted) {
    if (name != "all" && std::ranges::count(names, name) == 0) {
      throw InputError(fmt::format("there is no {} '{}'; {}", kind, name, suggestion(name, names)));
    }
  }
  if (std::ranges::count(wanted, "all") != 0) return all;
  std::erase_if(all, [&](const Named& each) { return std::ranges::count(wanted, each.name) == 0; });
  return all;
}

struct Setting {
  std::string name;
  Mitigations mitigations;
};

// Contenders that meet in the same heats. The first is what the others are measured against.
struct Group {
  std::vector<Contender> contenders;
  double scale;
  std::uint64_t repeats;
};

RunSettings policy_settings(const Options& options) {
  RunSettings settings = {.policies = options.policies.empty() ? default_policies()
                                                               : parse_policies(options.policies)};
  for (const std::string& text : options.protect) {
    protect(settings, std::vector{parse_protected(text)});
  }
  for (PolicyChoice& policy : settings.policies) policy.named = true;
  return settings;
}

// Every policy is named, so that one that cannot arm is an error rather than a fast run.
Names policy_options(const Options& options, const RunSettings& settings) {
  Names words;
  for (const PolicyChoice& policy : settings.policies) {
    words.insert(words.end(),
                 {"--policy", policy.source.text.empty() ? policy.name : policy.source.path});
  }
  if (words.empty()) words = {"--policy", "none"};
  for (const std::string& list : options.policies) {
    for (const std::string& part : split(list, ',')) {
      if (lower_case(trim(part)).ends_with(".toml")) words.insert(words.end(), {"--policy", part});
    }
  }
  for (const std::string& text : options.protect) words.insert(words.end(), {"--protect", text});
  return words;
}

std::vector<Contender> present_among(std::vector<Contender> contenders) {
  std::erase_if(contenders, [](const Contender& contender) {
    const std::string remedy = absence(contender);
    if (!remedy.empty()) print(fmt::format("{} is absent: {}.\n", contender.name, remedy));
    return !remedy.empty();
  });
  if (contenders.empty()) throw InputError("none of the contenders is installed");
  return contenders;
}

// The slow ones meet the first again at their own scale, so that no time has to be extrapolated.
std::vector<Group> groups_of(const std::vector<Contender>& contenders, const Options& options,
                             double scale, std::uint64_t repeats) {
  const Contender& first = contenders.front();
  Group fast = {{first}, scale, repeats};
  Group slow = {{first}, options.slow_scale.value_or(scale * kSlowShare), options.slow_repeats};
  for (const Contender& contender : std::span(contenders).subspan(1)) {
    (contender.is_slow ? slow : fast).contenders.push_back(contender);
  }
  if (contenders.size() == 1) return {first.is_slow ? slow : fast};
  std::vector groups = {fast, slow};
  std::erase_if(groups, [](const Group& group) { return group.contenders.size() == 1; });
  return groups;
}

void say_statistics(const Group& group, const std::vector<Result>& results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (group.contenders[i].program != Contender::Program::kSvaEmu) continue;
    for (const std::string& line : split(trim(results[i].messages), '\n')) {
      say(group.contenders[i].name + line.substr(std::min(line.find(':'), line.size())));
    }
  }
}

std::vector<std::vector<Result>> run_group(const Group& group, const Guest& guest,
                                           const std::string& label, const Options& options) {
  const ScratchFolder caches;
  HeatRules rules = {.label = label + ", filling caches",
                     .timeout = options.timeout,
                     .allows_violations = !options.policies.empty() || !options.scripts.empty(),
                     .caches = caches.path()};
  // With a seed that no timed run has, so that the kernel and the programs lie elsewhere.
  std::vector<Contender> warm;
  std::ranges::copy_if(group.contenders, std::back_inserter(warm), &Contender::is_warm);
  if (!warm.empty()) run_heat(warm, guest, rules);

  std::vector<std::vector<Result>> repeats;
  for (rules.seed = 1; rules.seed <= group.repeats; ++rules.seed) {
    rules.label = fmt::format("{}, {} of {}", label, rules.seed, group.repeats);
    repeats.push_back(run_heat(group.contenders, guest, rules));
    if (options.statistics) say_statistics(group, repeats.back());
  }
  return repeats;
}

}  // namespace

Names add_options(OptionParser& parser, Options& options) {
  Names names;
  const auto named = [&](const char* name) { return names.emplace_back(name); };
  parser.repeated_option(named("--suite"), "LIST",
                         join(names_in(built_in_workloads()), ", ") + " (default all)",
                         options.workloads);
  parser.repeated_option(named("--contenders"), "LIST",
                         join(names_in(all_contenders({})), ", ") + " (default all)",
                         options.contenders);
  parser.repeated_option(named("--mitigations"), "LIST",
                         "The guest kernel's: default, off (default both)", options.mitigations);
  parser.option(
      named("--slow-scale"), "FACTOR",
      "For interpreter, qemu-record and bochs (default a quarter of --scale)",
      [&](const std::string& text) { options.slow_scale = parse_number(text, 0.001, 10); });
  parser.option(
      named("--slow-repeats"), "N", "For the same three (default 1)",
      [&](const std::string& text) { options.slow_repeats = parse_whole_number(text, 1, 1000); });
  parser.option(named("--clock"), "NAME",
                "host, or cpu for the CPU time of the guest's thread (default host)",
                [&](const std::string& text) {
                  if (text != "host" && text != "cpu") throw InputError("choose host or cpu");
                  options.clock = text == "cpu" ? &Times::guest_cpu : &Times::host;
                });
  parser.repeated_path_option(named("--script"), "A workload of your own; may be repeated",
                              options.scripts);
  parser.repeated_option(named("--files"), "DIR", "Copy this folder's files to the guest's /",
                         [&](const std::string& text) { options.folders.emplace_back(text); });
  parser.repeated_option(named("--policy"), "LIST",
                         "Names, FILE.toml or FILE.cc, in place of the default policies",
                         options.policies);
  parser.repeated_option(named("--protect"), "PATH", "Run this guest program in ghost memory",
                         options.protect);
  parser.flag(named("--probes"), "Also count the calls of probes, in a run that is not timed",
              options.counts_probes);
  parser.flag(named("--stats"), "Print the summary and JIT figures of each run of sva-emu",
              options.statistics);
  parser.option(named("--timeout"), "SECONDS", "For each workload of each contender (default 600)",
                [&](const std::string& text) { options.timeout = parse_timeout(text); });
  return names;
}

void run(const Options& options, double scale, std::uint64_t repeats) {
  std::vector<Workload> workloads;
  if (options.scripts.empty() || !options.workloads.empty()) {
    workloads = chosen_from(built_in_workloads(), options.workloads, "workload");
  }
  const std::vector<Setting> settings =
      chosen_from<Setting>({{"default", Mitigations::kDefault}, {"off", Mitigations::kOff}},
                           options.mitigations, "setting of mitigations");
  RunSettings policies = policy_settings(options);
  policies.timeout = options.timeout * (workloads.size() + options.scripts.size() + 1);
  const std::vector<Contender> contenders = present_among(chosen_from(
      all_contenders(policy_options(options, policies)), options.contenders, "contender"));

  const ScratchFolder folder;
  Guest guest = stock_guest();
  std::ranges::copy(add_own(guest, options.scripts, options.folders, folder / "initrd"),
                    std::back_inserter(workloads));

  for (const auto& [name, mitigations] : settings) {
    for (const Group& group : groups_of(contenders, options, scale, repeats)) {
      const Guest told = told_to_run(guest, workloads, mitigations, group.scale);
      const auto results = run_group(group, told, name, options);
      print(fmt::format("\nWith {}, at scale {:g}, in {}:\n", name_of(mitigations), group.scale,
                        counted(group.repeats, "repeat")) +
            speed_table(names_in(group.contenders), names_in(workloads), results, options.clock));
    }
    if (!options.counts_probes) continue;
    print(fmt::format("\nCalls of probes and watches with {}, at scale {:g}:\n",
                      name_of(mitigations), scale));
    print_probe_counts(policies, told_to_run(guest, workloads, mitigations, scale),
                       names_in(workloads));
  }
  print(fmt::format(
      "\nSpeeds are against {}, by {}: median (lowest-highest); higher is faster.\n"
      "Memory is the peak beyond touched guest RAM. The policies were {}.\n",
      contenders.front().name,
      options.clock == &Times::host ? "the host's clock" : "the CPU time of the guest's thread",
      tools::names_of(policies.policies)));
}

}  // namespace tools::suite
