#include "tools/run/summary.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/output.h"
#include "tools/text.h"

namespace tools {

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
  return result;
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
  say(fmt::format("{} compiled in {:.2f} s, {} invalidated, {} refused",
                  counted(jit.regions_compiled, "region"), jit.compile_seconds,
                  with_commas(jit.regions_invalidated), with_commas(jit.regions_refused)));
  say(fmt::format("{} inlined, {} compiled as calls",
                  counted(jit.instructions_inlined, "instruction"),
                  with_commas(jit.instructions_called)));
}

}  // namespace tools
