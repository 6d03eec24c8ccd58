// sva-emu test CASE.toml...
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "emulator/input_error.h"
#include "tools/cases/junit.h"
#include "tools/cases/trial.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

CaseResult run_test(const TestCase& test, const TrialOptions& options) {
  const auto began = std::chrono::steady_clock::now();
  CaseResult result = {.name = test.file};
  for (const Side side : {Side::kControl, Side::kProtected}) {
    if (side == Side::kControl && !test.control) continue;
    const Trial trial = run_trial(test, side, options);
    if (trial.failures.empty()) continue;
    result.status = std::max(result.status, trial.status);
    result.failures.insert(result.failures.end(), trial.failures.begin(), trial.failures.end());
    result.explanation += side == Side::kControl ? "  In the control:\n"
                                                 : fmt::format("  With policy {}:\n",
                                                               names_of(test.settings.policies));
    result.explanation += explain(trial.failures, trial.run);
  }
  result.time = std::chrono::steady_clock::now() - began;
  return result;
}

// `--junit *.toml` would take the first case for the report's name.
void start_report(const fs::path& report) {
  std::error_code missing;
  if (fs::is_regular_file(report, missing) && !fs::is_empty(report) &&
      !read_file(report).starts_with('<')) {
    throw emulator::InputError(
        fmt::format("--junit: {} is not an XML file, so it is not overwritten", report.string()));
  }
  write_file(report, "");
}

}  // namespace

ExitStatus test_command(const Invocation& invocation) {
  std::vector<std::string> files;
  fs::path junit;
  TrialOptions options = {.command = invocation.command_line};
  OptionParser parser("sva-emu test", "Runs test cases, which docs/test-cases.md describes.",
                      "Exit status: 0 all passed, 1 a case failed, 2 a case or its guest is "
                      "malformed,\n3 interrupted, 4 the emulator failed or the engines differ.");
  parser.operands("CASE", "TOML files", files);
  parser.path_option("--junit", "Also write the results as JUnit XML", junit);
  options.add_to(parser, "Keep the runs in this log");
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  options.require_consistent();
  if (files.empty()) throw emulator::InputError("name a test case: sva-emu test CASE.toml...");

  if (!junit.empty()) start_report(junit);
  std::vector<TestCase> tests;
  tests.reserve(files.size());
  for (const std::string& file : files) tests.push_back(read_test_case(file));

  ExitStatus status = ExitStatus::kClean;
  std::vector<CaseResult> results;
  for (const TestCase& test : tests) {
    const CaseResult& result = results.emplace_back(run_test(test, options));
    print(fmt::format("{} {} ({:.1f} s)\n{}", result.failures.empty() ? "PASS" : "FAIL",
                      for_terminal(result.name), result.time.count(), result.explanation));
    status = std::max(status, result.status);
  }
  if (!junit.empty()) write_file(junit, as_junit(results));
  print(fmt::format("{} of {} passed\n",
                    std::ranges::count(results, ExitStatus::kClean, &CaseResult::status),
                    counted(results.size(), "case")));
  return status;
}

}  // namespace tools
