#include "tools/run/guest_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "policies/registry.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

using emulator::Outcome;
using monitors::StopCause;

RunSettings seeded(RunSettings settings) {
  settings.machine.set_seed(settings.seed);
  return settings;
}

emulator::store::RunStart start_of(const RunSettings& settings) {
  const std::string full_seed = settings.machine.seed.hex();
  return {.command = settings.command,
          .policies = names_of(settings.policies),
          .seed = settings.seed ? std::to_string(*settings.seed) : full_seed,
          .full_seed = full_seed,
          .guest_start_time = settings.machine.start_time.time_since_epoch().count(),
          .machine_revision = emulator::kMachineRevision};
}

monitors::MonitorOptions monitor_options(const RunSettings& settings) {
  monitors::MonitorOptions options = {.probe_bitcode = policies::probe_bitcode(),
                                      .symbol_files = settings.symbols,
                                      .audit = settings.audit,
                                      .stop_on_violation = settings.stop_on_violation};
  for (const PolicyChoice& choice : settings.policies) {
    if (auto policy = policies::find(choice.name)) options.policies.push_back(std::move(*policy));
  }
  return options;
}

std::string exit_reason(const Outcome& outcome, StopCause cause) {
  if (cause == StopCause::kViolation) return "violation";
  if (cause == StopCause::kKernelPanic) return "panic";
  return std::string(name(outcome.kind));
}

ExitStatus status_of_guest(const Outcome& outcome, const monitors::Summary& summary) {
  if (summary.stop_cause == StopCause::kViolation) return ExitStatus::kFindings;
  if (outcome.kind != Outcome::Kind::kPoweredOff) return ExitStatus::kUnfinished;
  return summary.violations == 0 ? ExitStatus::kClean : ExitStatus::kFindings;
}

ExitStatus say_arming(const PolicyChoice& choice, const monitors::PolicyStatus& status) {
  if (status.armed_at) {
    say(fmt::format("policy {} armed at instruction {}", status.name,
                    with_commas(*status.armed_at)));
    for (const monitors::UnarmedRule& unarmed : status.unarmed_rules) {
      say(fmt::format("warning: its rule {} could not arm: {}", unarmed.rule, unarmed.why));
    }
    return ExitStatus::kClean;
  }
  say(fmt::format("{}: policy {} could not arm: {}", choice.named ? "error" : "warning",
                  status.name, status.why_not_armed));
  return choice.named ? ExitStatus::kEmulatorFailed : ExitStatus::kClean;
}

}  // namespace

GuestRun::GuestRun(RunSettings settings)
    : settings_(seeded(std::move(settings))),
      machine_(settings_.machine),
      log_(settings_.log, start_of(settings_)),
      recorder_(log_),
      monitor_(machine_, monitor_options(settings_), recorder_) {
  machine_.observe_output([this](std::string_view text) { recorder_.note_console_output(text); });
}

ExitStatus GuestRun::run(emulator::Console& console) {
  const auto began = std::chrono::steady_clock::now();
  const Outcome outcome = run_machine(console);
  const Seconds elapsed = std::chrono::steady_clock::now() - began;

  const monitors::Summary summary = monitor_.finish();
  const std::string digest = machine_.state_digest();
  log_.finish({.instructions = machine_.position(),
               .state_digest = digest,
               .exit_reason = exit_reason(outcome, summary.stop_cause)});

  recorder_.start_line();
  say(describe(outcome));
  say(fmt::format("{}, state digest {}", counted(machine_.position(), "instruction"), digest));
  if (!summary.kernel.empty()) say("the guest was " + summary.kernel);
  for (const std::string& warning : summary.warnings) say("warning: " + warning);
  ExitStatus status = status_of_guest(outcome, summary);
  for (std::size_t i = 0; i < summary.policies.size(); ++i) {
    status = std::max(status, say_arming(settings_.policies.at(i), summary.policies[i]));
  }
  say(fmt::format("{}, logged as run {} in {}", counted(summary.violations, "violation"),
                  static_cast<std::int64_t>(id()), settings_.log.string()));
  if (settings_.statistics) say_statistics(elapsed);
  return status;
}

Outcome GuestRun::run_machine(emulator::Console& console) {
  try {
    return machine_.run({.console = &console, .record = &log_, .timeout = settings_.timeout});
  } catch (const emulator::store::LogFailure&) {
    recorder_.start_line();
    throw;
  } catch (const std::exception&) {
    // The machine stands in the middle of a step, so it has no digest.
    recorder_.start_line();
    monitor_.finish();
    log_.finish({.instructions = machine_.position(), .state_digest = "", .exit_reason = "error"});
    throw;
  }
}

void GuestRun::say_statistics(Seconds elapsed) {
  const auto steps = static_cast<double>(machine_.position());
  const cpu::Engine engine = settings_.machine.processors.engine.engine;
  say(fmt::format("{}: {:.2f} s of host time, {:.2f} s of guest time, {:.0f} M instructions/s",
                  name_of(engine), elapsed.count(), Seconds(machine_.now()).count(),
                  steps / elapsed.count() / 1e6));
  if (engine == cpu::Engine::kInterpreter) return;

  const cpu::EngineStatistics jit = machine_.processors().statistics();
  say(fmt::format("{:.1f}% of instructions ran compiled, with {}",
                  100 * static_cast<double>(jit.compiled_steps) / std::max(steps, 1.0),
                  counted(jit.side_exits, "side exit")));
  say(fmt::format("{} compiled in {:.2f} s, {} invalidated, {} refused",
                  counted(jit.regions_compiled, "region"), jit.compile_seconds,
                  with_commas(jit.regions_invalidated), with_commas(jit.regions_refused)));
  say(fmt::format("{} inlined, {} compiled as calls",
                  counted(jit.instructions_inlined, "instruction"),
                  with_commas(jit.instructions_called)));
}

}  // namespace tools
