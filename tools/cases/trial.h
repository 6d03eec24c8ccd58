// One side of a case, the control or the protected run: run, judged and perhaps replayed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "tools/cases/case_run.h"
#include "tools/cases/judge.h"
#include "tools/commands/option_parser.h"

namespace tools {

// The options that `test` and `demo` share.
struct TrialOptions {
  cpu::Engine engine = cpu::Engine::kJit;
  bool replay = false;
  bool compare_engines = false;      // by a replay on the interpreter
  std::filesystem::path boots = {};  // where they are kept, if they are
  std::filesystem::path log = {};    // empty for a temporary one
  std::string command = {};

  void add_to(OptionParser& parser, const std::string& log_help);
  // Throws InputError.
  void require_consistent() const;
};

enum class Side : std::uint8_t { kControl, kProtected };

struct Trial {
  CaseRun run;
  Failures failures = {};
  ExitStatus status = ExitStatus::kClean;
};

Trial run_trial(const TestCase& written, Side side, const TrialOptions& options);

}  // namespace tools
