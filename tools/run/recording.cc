#include "tools/run/recording.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "emulator/input_error.h"
#include "tools/keys/key_answers.h"
#include "tools/run/compiled_code.h"
#include "tools/run/recipe.h"

namespace tools {
namespace {

namespace store = emulator::store;
using emulator::InputError;

std::int64_t number_of(auto id) {
  return static_cast<std::int64_t>(id);
}

store::RunId run_of_violation(const store::LogReader& log, const ReplayOptions& options) {
  const std::vector<store::LoggedViolation> all = log.violations();
  const auto found = std::ranges::find(all, *options.violation, &store::LoggedViolation::id);
  if (found == all.end()) {
    throw InputError(fmt::format("the log {} has no violation {}", options.log.string(),
                                 number_of(*options.violation)));
  }
  if (options.run && *options.run != found->run) {
    throw InputError(fmt::format("violation {} belongs to run {}, not to run {}",
                                 number_of(found->id), number_of(found->run),
                                 number_of(*options.run)));
  }
  return found->run;
}

store::LoggedRun find_run(const std::vector<store::LoggedRun>& runs, std::optional<store::RunId> id,
                          const std::filesystem::path& log) {
  for (const store::LoggedRun& run : std::views::reverse(runs)) {
    if (id ? run.id == *id : !run.start.replay_of) return run;
  }
  throw InputError(fmt::format("the log {} has no run{}", log.string(),
                               id ? fmt::format(" {}", number_of(*id)) : ""));
}

}  // namespace

Recording::Recording(const ReplayOptions& options) {
  const store::LogReader log(options.log);
  const std::vector<store::LoggedRun> runs = log.runs();
  run =
      find_run(runs, options.violation ? run_of_violation(log, options) : options.run, options.log);
  source = find_run(runs, run.start.replay_of.value_or(run.id), options.log);
  violations = log.violations({.run = run.id});

  const Recipe recipe = log.recipe(source.id);
  if (recipe.settings.empty()) {
    throw InputError(fmt::format("run {} of {} was made with --no-record, so it cannot be replayed",
                                 number_of(source.id), options.log.string()));
  }
  const Whereabouts where = {options.log, options.images};
  settings = settings_of(recipe, where, source.id);
  settings.log = options.log;
  settings.machine.processors.engine.engine = options.engine;
  cache_compiled_code(settings.machine.processors.engine);
  choose_policies(log, options);

  // A run that is still going logs each input before it gets any further, so they are read last.
  digests = log.digests(source.id);
  end = is_complete() ? digests.back().instruction : last_known_position(log);
  inputs = log.inputs(source.id);
  monitor.protection.keys = std::make_shared<keys::KeyAnswers>(inputs);
  host = std::make_shared<RecordedHost>(inputs);
  give_host(monitor, settings, host);
  if (!is_complete() && !inputs.empty()) end = std::max(end, inputs.back().position + 1);
}

void Recording::choose_policies(const store::LogReader& log, const ReplayOptions& options) {
  const std::size_t recorded_symbols = settings.symbols.size();
  std::vector<PolicyChoice> wanted = options.observers;
  if (run.id != source.id) {
    const auto earlier = observers_of(log.recipe(run.id), {options.log, options.images}, settings);
    wanted.insert(wanted.end(), earlier.begin(), earlier.end());
  }
  settings.symbols.insert(settings.symbols.end(), options.symbols.begin(), options.symbols.end());

  if (options.trusts_code) {
    trust_code(settings.policies);
    trust_code(wanted);
  }

  RunSettings in_force = settings;
  if (settings.symbols.size() != recorded_symbols) {
    // More symbols must not let a policy arm, and deny, that did not then.
    const auto armed = log.armed(source.id);
    std::erase_if(in_force.policies,
                  [&](const PolicyChoice& policy) { return !armed.contains(policy.name); });
  }
  std::vector<PolicyChoice> observers;
  for (const PolicyChoice& policy : wanted) {
    if (std::ranges::none_of(in_force.policies, [&](const PolicyChoice& other) {
          return other.name == policy.name && other.source.text == policy.source.text;
        })) {
      // `default` stands for those of its policies that can observe.
      if (definition_of(policy).changes_the_run && !policy.named) continue;
      require_observer(policy);
    }
    choose(observers, policy);
  }
  monitor = monitor_options(in_force, observers);
}

cpu::Steps Recording::last_known_position(const store::LogReader& log) const {
  cpu::Steps position = std::max(source.reached, source.end ? source.end->instructions : 0);
  if (!digests.empty()) position = std::max(position, digests.back().instruction);
  for (const store::LoggedViolation& row : log.violations({.run = source.id})) {
    position = std::max(position, row.violation.instruction + 1);
  }
  return position;
}

}  // namespace tools
