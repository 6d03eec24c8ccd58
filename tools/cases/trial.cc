#include "tools/cases/trial.h"

#include <utility>

#include "emulator/input_error.h"

namespace tools {

void TrialOptions::add_to(OptionParser& parser, const std::string& log_help) {
  parser.option("--engine", "NAME", "jit (default), interp or lockstep",
                [this](const std::string& text) { engine = parse_engine(text); });
  parser.flag("--compare-engines", "Repeat each run on the interpreter, which must do the same",
              compare_engines);
  parser.path_option("--log", log_help, log);
}

void TrialOptions::require_consistent() const {
  if (compare_engines && engine == cpu::Engine::kInterpreter) {
    throw emulator::InputError("--compare-engines cannot be combined with --engine interp");
  }
}

Trial run_trial(const TestCase& test, Side side, const TrialOptions& options) {
  if (options.compare_engines && test.settings.machine.net) {
    throw emulator::InputError(test.file.string() +
                               " has a network, whose timing no second run would share; keep its "
                               "run with --log, and replay that with --engine interp");
  }
  const bool control = side == Side::kControl && test.control;
  RunSettings settings = test.settings;
  if (control) settings.policies.clear();
  settings.machine.processors.engine.engine = options.engine;
  settings.log = options.log;
  settings.command = options.command;

  Trial trial = {.run = run_case(test, settings)};
  trial.failures = judge(test, control ? *test.control : test.expect, trial.run);
  if (!trial.failures.empty()) trial.status = status_of_failed(trial.run);

  if (options.compare_engines && trial.run.end) {
    settings.machine.processors.engine.engine = cpu::Engine::kInterpreter;
    settings.log.clear();
    for (std::string& difference : compare_engines(trial.run, run_case(test, settings))) {
      trial.failures.push_back(std::move(difference));
      trial.status = ExitStatus::kEmulatorFailed;
    }
  }
  return trial;
}

}  // namespace tools
