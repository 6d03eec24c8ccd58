#include "tools/cases/trial.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "emulator/input_error.h"
#include "tools/cases/case_routing.h"
#include "tools/cases/kept_boot.h"
#include "tools/files.h"

namespace tools {
namespace {

std::string_view from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

void TrialOptions::add_to(OptionParser& parser, const std::string& log_help) {
  parser.option("--engine", "NAME", "jit (default), interp or lockstep",
                [this](const std::string& text) { engine = parse_engine(text); });
  replay = from_environment("SVA_EMU_REPLAY") == "1";
  boots = from_environment("SVA_EMU_BOOTS");
  parser.flag("--replay", "Replay each run, which must do the same", replay);
  parser.path_option("--boots", "Keep booted guests in this folder, and start cases from them",
                     boots);
  parser.flag("--compare-engines", "Replay each run on the interpreter, which must do the same",
              compare_engines);
  parser.path_option("--log", log_help, log);
}

void TrialOptions::require_consistent() const {
  if (compare_engines && engine == cpu::Engine::kInterpreter) {
    throw emulator::InputError("--compare-engines cannot be combined with --engine interp");
  }
}

Trial run_trial(const TestCase& written, Side side, const TrialOptions& options) {
  const bool control = side == Side::kControl && written.control;
  RunSettings settings = written.settings;
  if (control) {
    settings.policies = written.control->policies;
    if (std::ranges::count(settings.policies, "ghost", &PolicyChoice::name) == 0) {
      settings.protect.clear();
    }
  }
  const TestCase test = with_routing(written, settings);
  settings.machine.processors.engine.engine = options.engine;
  settings.log = options.log;
  settings.command = options.command;

  Failures differences;
  const auto run_and_replay = [&](const TestCase& part, RunSettings own) {
    const ScratchFolder scratch;
    if (own.log.empty()) own.log = scratch / kDefaultLog;
    CaseRun run = run_case(part, own);
    if (run.end && (options.replay || options.compare_engines)) {
      const auto engine = options.compare_engines ? cpu::Engine::kInterpreter : options.engine;
      const Failures more = compare_with_replay(run, replay_case(own, run.id, engine));
      differences.insert(differences.end(), more.begin(), more.end());
      if (!more.empty()) run.status = ExitStatus::kEmulatorFailed;
    }
    return run;
  };
  // Engines are compared on the boot too.
  std::optional<CaseRun> shortened;
  if (!options.boots.empty() && !options.compare_engines) {
    shortened = run_from_kept_boot(test, settings, options.boots, run_and_replay);
  }

  Trial trial = {.run = shortened ? *shortened : run_and_replay(test, settings)};
  if (!differences.empty()) return {trial.run, differences, ExitStatus::kEmulatorFailed};
  trial.failures = judge(test, control ? *test.control : test.expect, trial.run);
  if (!trial.failures.empty()) trial.status = status_of_failed(trial.run);
  return trial;
}

}  // namespace tools
