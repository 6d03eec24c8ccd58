#include "tools/run/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace store = emulator::store;

store::Relaxation row_of(const std::string& policy, const monitors::Relaxation& relaxation,
                         std::optional<std::int64_t> count) {
  // In the order of Relaxation::Kind.
  constexpr std::array kKinds = {"audit", "off", "exception"};
  return {.policy = policy,
          .rule = relaxation.rule,
          .kind = kKinds.at(static_cast<std::size_t>(relaxation.kind)),
          .symbol = relaxation.symbol,
          .module = relaxation.module,
          .reason = relaxation.reason,
          .count = count};
}

void report_relaxations(std::span<const PolicyChoice> choices, const monitors::Summary& summary,
                        store::RunLog& log) {
  std::vector<store::Relaxation> rows;
  for (const monitors::PolicyStatus& status : summary.policies) {
    if (std::ranges::count(choices, status.name, &PolicyChoice::name) == 0) continue;
    for (const monitors::RelaxationUse& use : status.relaxations) {
      rows.push_back(row_of(status.name, use.relaxation, use.count));
    }
  }
  log.set_relaxations(rows);
  for (const store::Relaxation& row : rows) say(describe(row));
}

}  // namespace

void log_relaxations(std::span<const PolicyChoice> choices, store::RunLog& log) {
  std::vector<store::Relaxation> rows;
  for (const PolicyChoice& choice : choices) {
    for (const monitors::Relaxation& relaxation : choice.relaxations) {
      rows.push_back(row_of(choice.name, relaxation, std::nullopt));
    }
  }
  log.set_relaxations(rows);
}

std::string describe(const store::Relaxation& relaxation) {
  const auto& [policy, rule, kind, symbol, module, reason, count] = relaxation;
  const std::string place = module.empty()   ? symbol
                            : symbol.empty() ? "module " + module
                                             : fmt::format("{} [{}]", symbol, module);
  const std::string state = kind == "audit" ? "was only audited"
                            : kind == "off" ? "was off"
                                            : "had an exception for " + place;
  return fmt::format("rule {} of {} {}{}", rule, policy, state,
                     count ? fmt::format(", which let {} pass", counted(*count, "violation")) : "");
}

ExitStatus report_arming(std::span<const PolicyChoice> choices, const monitors::Summary& summary,
                         emulator::store::RunLog& log) {
  if (!summary.kernel.empty()) say("the guest was " + summary.kernel);
  for (const std::string& warning : summary.warnings) say("warning: " + warning);
  ExitStatus result = ExitStatus::kClean;
  for (const monitors::PolicyStatus& status : summary.policies) {
    const auto choice = std::ranges::find(choices, status.name, &PolicyChoice::name);
    if (choice == choices.end()) continue;
    if (status.armed_at) {
      say(fmt::format("policy {} armed at instruction {}", status.name,
                      with_commas(*status.armed_at)));
      for (const monitors::UnarmedRule& unarmed : status.unarmed_rules) {
        log.add_unarmed({.policy = status.name, .rule = unarmed.rule, .reason = unarmed.why});
        say(fmt::format("warning: its rule {} could not arm: {}", unarmed.rule, unarmed.why));
      }
      continue;
    }
    log.add_unarmed({.policy = status.name, .reason = status.why_not_armed});
    say(fmt::format("{}: policy {} could not arm: {}", choice->named ? "error" : "warning",
                    status.name, status.why_not_armed));
    if (choice->named) result = ExitStatus::kEmulatorFailed;
  }
  report_relaxations(choices, summary, log);
  return result;
}

ExitStatus report_protection(const monitors::ProtectionSummary& summary, bool is_saved) {
  if (summary.processes != 0) {
    say(fmt::format("{} {} protected", with_commas(summary.processes),
                    summary.processes == 1 ? "process was" : "processes were"));
  }
  if (is_saved || summary.never_ran.empty()) return ExitStatus::kClean;
  for (const std::string& path : summary.never_ran) {
    say(fmt::format("error: {} never ran as a 64-bit program, so it was not protected", path));
  }
  return ExitStatus::kEmulatorFailed;
}

void say_statistics(emulator::Machine& machine, cpu::Engine engine, cpu::Steps steps,
                    Seconds elapsed) {
  const double count = std::max(static_cast<double>(steps), 1.0);
  say(fmt::format("{}: {:.2f} s of host time, {:.2f} s of guest time, {:.0f} M instructions/s",
                  name_of(engine), elapsed.count(), Seconds(machine.now()).count(),
                  count / elapsed.count() / 1e6));
  if (engine == cpu::Engine::kInterpreter) return;

  const cpu::EngineStatistics jit = machine.processors().statistics();
  say(fmt::format("{:.1f}% of instructions ran compiled, with {}",
                  100 * static_cast<double>(jit.compiled_steps) / count,
                  counted(jit.side_exits, "side exit")));
  say(fmt::format("{} stitched, from {} made in {:.2f} s and {} cached; {}",
                  counted(jit.instructions_stitched, "instruction"),
                  counted(jit.stencils_made, "stencil"), jit.stencil_seconds,
                  with_commas(jit.stencils_loaded), counted(jit.evictions, "eviction")));
  say(fmt::format("{} compiled in {:.2f} s, {} of them cached, {} invalidated, {} refused",
                  counted(jit.regions_compiled, "region"), jit.compile_seconds,
                  with_commas(jit.regions_loaded), with_commas(jit.regions_invalidated),
                  with_commas(jit.regions_refused)));
  say(fmt::format("{} inlined, {} compiled as calls",
                  counted(jit.instructions_inlined, "instruction"),
                  with_commas(jit.instructions_called)));
}

}  // namespace tools
