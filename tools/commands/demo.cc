// sva-emu demo [NAME|--all|--list]
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "emulator/input_error.h"
#include "tools/cases/transcript.h"
#include "tools/cases/trial.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;

constexpr std::string_view kHeadline = "patch-syscall";

// The headline comes first.
std::vector<std::string> demo_names() {
  std::vector<std::string> names;
  std::error_code missing;
  for (const fs::path& file : fs::directory_iterator(demos_folder(), missing)) {
    if (file.extension() == ".toml") names.push_back(file.stem());
  }
  if (names.empty()) throw InputError("there are no demos in " + demos_folder().string());
  std::ranges::sort(names, {},
                    [](const std::string& name) { return std::pair(name != kHeadline, name); });
  return names;
}

// A name that is no demo's stands for all that begin with it and a dash.
std::vector<std::string> with_families(const std::vector<std::string>& asked) {
  const std::vector<std::string> known = demo_names();
  std::vector<std::string> names;
  for (const std::string& name : asked) {
    const std::size_t before = names.size();
    if (std::ranges::count(known, name) == 0) {
      std::ranges::copy_if(known, std::back_inserter(names),
                           [&](const std::string& each) { return each.starts_with(name + "-"); });
    }
    if (names.size() == before) names.push_back(name);
  }
  return names;
}

// Timing the cache breaks no rule, so only the attack's own result can show that it failed.
bool only_measures(const TestCase& demo) {
  return demo.settings.machine.processors.cache && demo.expect.violations.empty() &&
         !demo.expect.output.empty();
}

TestCase read_demo(const std::string& name) {
  if (const auto names = demo_names(); std::ranges::count(names, name) == 0) {
    throw InputError(fmt::format("there is no demo '{}'; {}", name, suggestion(name, names)));
  }
  TestCase demo = read_test_case(demos_folder() / (name + ".toml"));
  const auto names_a_rule = [](const ExpectedViolation& row) { return row.contains("rule"); };
  if (!demo.control || demo.control->output.empty() ||
      (!only_measures(demo) && std::ranges::none_of(demo.expect.violations, names_a_rule))) {
    throw InputError(fmt::format("{} is not a demo: it must expect a rule, and output in a control",
                                 demo.file.string()));
  }
  return demo;
}

void print_lines(std::string_view margin, std::string_view text) {
  if (trim(text).empty()) return;
  if (text.ends_with('\n')) text.remove_suffix(1);
  for (const std::string& line : split(text, '\n')) {
    print(fmt::format("{}{}\n", margin, for_terminal(join(split(line, '\t'), "    "))));
  }
}

// As if the commands had been typed, without the boot messages.
void print_session(const TestCase& demo, const CaseRun& run) {
  const std::string text = plain_text(run.console);
  if (demo.commands.empty()) {
    const bool is_unattended = demo.script.empty() && !demo.expect.output.empty();
    const std::size_t start = is_unattended ? text.find(demo.expect.output[0]) : 0;
    print_lines("    ", text.substr(start == std::string::npos ? 0 : start));
  }
  const std::vector<std::string> outputs = output_by_command(text, demo.commands.size());
  for (std::size_t i = 0; i < std::min(outputs.size(), demo.commands.size()); ++i) {
    print_lines("    guest# ", demo.commands[i]);
    print_lines("    ", outputs[i]);
  }
}

void print_terminal(const TestCase& demo) {
  if (demo.terminal.empty()) return;
  print("  Meanwhile, on the trusted terminal:\n");
  for (const auto& [shown, typed] : demo.terminal) {
    if (!shown.empty()) print(fmt::format("    the user saw {}\n", for_json(shown)));
    if (!typed.empty()) print(fmt::format("    the user typed {}\n", for_json(typed)));
  }
}

bool was_denied(const emulator::store::LoggedViolation& row) {
  return row.violation.action == emulator::store::Action::kDenied;
}

Trial show_trial(const TestCase& demo, Side side, const TrialOptions& options) {
  print(side == Side::kControl && demo.control
            ? fmt::format("\n1. Unprotected (--policy {})\n", names_of(demo.control->policies))
            : fmt::format("\n2. Protected (--policy {})\n", names_of(demo.settings.policies)));
  Trial trial = run_trial(demo, side, options);
  if (side == Side::kProtected && trial.failures.empty() && !only_measures(demo) &&
      std::ranges::none_of(trial.run.violations, was_denied)) {
    trial.failures.emplace_back("nothing was denied");
    trial.status = ExitStatus::kFindings;
  }
  print_session(demo, trial.run);
  if (!trial.failures.empty()) {
    print("  This is not what should happen:\n" + explain(trial.failures, trial.run));
  } else {
    if (side == Side::kProtected) print_terminal(demo);
    print(side == Side::kControl ? "  The attack worked.\n" : "  The attack was stopped.\n");
  }
  return trial;
}

ExitStatus show_demo(const TestCase& demo, const TrialOptions& options) {
  const std::string name = for_terminal(demo.file.stem().string());
  print(fmt::format("== {} ==\n", name));
  print_lines("", demo.description);
  const Trial control = show_trial(demo, Side::kControl, options);
  if (!control.run.end) return control.status;
  const Trial guarded = show_trial(demo, Side::kProtected, options);

  if (!guarded.run.violations.empty()) {
    print(fmt::format("\n3. The violations table in {}\n",
                      options.log.empty() ? "the log" : for_terminal(options.log.string())));
    for (const auto& row : guarded.run.violations) {
      print((&row == guarded.run.violations.data() ? "" : "\n") + as_record(row));
    }
    if (!options.log.empty()) {
      print(fmt::format("\nTo see how it came about: sva-emu explain {} {}\n",
                        for_terminal(for_shell(options.log.string())),
                        static_cast<std::int64_t>(guarded.run.violations.front().id)));
    }
  }
  const ExitStatus status = std::max(control.status, guarded.status);
  print(fmt::format("\n{} {}\n", status == ExitStatus::kClean ? "PASS" : "FAIL", name));
  return status;
}

}  // namespace

ExitStatus demo_command(const Invocation& invocation) {
  std::vector<std::string> names;
  bool all = false;
  bool list = false;
  TrialOptions options = {.command = invocation.command_line};
  OptionParser parser("sva-emu demo",
                      "Runs an attack in the demo guest, unprotected and protected.",
                      "Exit status 0 means that the attack worked in the first run, and was "
                      "stopped\nand logged under the expected rule in the second.");
  parser.operands("NAME", fmt::format("Which demo, or family such as cfi (default {})", kHeadline),
                  names);
  parser.flag("--all", "Run every demo", all);
  parser.flag("--list", "List the demos", list);
  options.add_to(parser, fmt::format("The log to add the runs to (default {})", kDefaultLog));
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  options.require_consistent();
  if ((all && list) || ((all || list) && !names.empty())) {
    throw InputError("give only one of a demo's name, --all and --list");
  }
  names = all || list ? demo_names() : with_families(names);
  if (names.empty()) names.emplace_back(kHeadline);
  if (options.log.empty() && access(".", W_OK) == 0) options.log = kDefaultLog;

  std::vector<TestCase> demos;
  demos.reserve(names.size());
  for (const std::string& name : names) demos.push_back(read_demo(name));

  ExitStatus status = ExitStatus::kClean;
  for (const TestCase& demo : demos) {
    if (list) {
      print(fmt::format("{:<20} {}\n", for_terminal(demo.file.stem().string()),
                        for_terminal(split(demo.description, '\n').front())));
    } else {
      if (&demo != demos.data()) print("\n");
      status = std::max(status, show_demo(demo, options));
    }
  }
  return status;
}

}  // namespace tools
