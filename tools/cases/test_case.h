// A test case, as docs/test-cases.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/input/scripted_console.h"
#include "tools/exit_status.h"
#include "tools/files.h"
#include "tools/integrity/request.h"
#include "tools/run/settings.h"

namespace tools {

// From a column of the log to the pattern that it must match.
using ExpectedViolation = std::map<std::string, std::string>;

struct Expectations {
  std::vector<std::string> output = {};
  std::vector<std::string> forbidden = {};
  std::vector<ExpectedViolation> violations = {};
  ExitStatus exit = ExitStatus::kClean;
  std::vector<PolicyChoice> policies = {};  // of a control
};

struct TestCase {
  std::filesystem::path file = {};
  std::string description = {};
  RunSettings settings = {};
  std::map<std::string, std::filesystem::path> files = {};  // by their paths in the guest
  std::vector<std::string> commands = {};
  std::vector<emulator::ScriptStep> script = {};
  Expectations expect = {};
  std::optional<Expectations> control = std::nullopt;
  std::shared_ptr<const ScratchFolder> scratch = nullptr;   // that paths in here lead to
  IntegrityRequest integrity = {};                          // already applied to the settings
  std::vector<emulator::ScriptStep> terminal = {};          // for the trusted one
  std::shared_ptr<const ScratchFolder> imported = nullptr;  // sealed files, and their state
};

// Throws InputError, with the file and line. Host paths in the result exist.
TestCase read_test_case(const std::filesystem::path& file);

// Adds all that is under the folder, except where the case has a file already.
void add_folder(const std::filesystem::path& in_guest, const std::filesystem::path& on_host,
                TestCase& test);
void use_demo_guest(RunSettings& settings);

}  // namespace tools
