#include "tools/cases/judge.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>

#include "tools/cases/script_player.h"
#include "tools/cases/transcript.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {
namespace {

using emulator::store::LoggedViolation;

constexpr std::size_t kConsoleLinesShown = 25;

bool satisfies(const LoggedViolation& row, const ExpectedViolation& expected) {
  const std::map<std::string, std::string_view> columns = {
      {"policy", row.violation.policy},
      {"rule", row.violation.rule},
      {"action", name_of(row.violation.action)},
      {"symbol", row.violation.symbol},
      {"process", row.violation.process}};
  return std::ranges::all_of(
      expected, [&](const auto& part) { return matches(part.second, columns.at(part.first)); });
}

void judge_violations(const Expectations& expect, const CaseRun& run, Failures& failures) {
  for (const ExpectedViolation& expected : expect.violations) {
    const auto fits = [&](const LoggedViolation& row) { return satisfies(row, expected); };
    if (std::ranges::any_of(run.violations, fits)) continue;
    std::vector<std::string> parts;
    for (const auto& [column, pattern] : expected) {
      parts.push_back(column + " = " + for_json(pattern));
    }
    failures.push_back("no violation has " + join(parts, ", "));
  }
  for (const LoggedViolation& row : run.violations) {
    const auto fits = [&](const ExpectedViolation& expected) { return satisfies(row, expected); };
    if (std::ranges::none_of(expect.violations, fits)) {
      failures.push_back("unexpected " + as_line(row));
    }
  }
}

std::string_view line_at(std::string_view text, std::size_t position) {
  const std::size_t start = text.substr(0, position).rfind('\n') + 1;
  return text.substr(start, text.find('\n', position) - start);
}

void judge_output(const Expectations& expect, std::string_view text, std::string_view typed,
                  Failures& failures) {
  std::size_t from = 0;
  for (const std::string& wanted : expect.output) {
    if (const auto end = find_printed(text, wanted, from, typed)) {
      from = *end;
    } else if (find_printed(text, wanted, 0, typed)) {
      failures.push_back(for_json(wanted) + " was printed, but not in the order expected");
    } else if (text.find(wanted) != std::string_view::npos) {
      failures.push_back(for_json(wanted) + " appears only as the echo of what was typed");
    } else {
      failures.push_back(for_json(wanted) + " was never printed");
    }
  }
  for (const std::string& unwanted : expect.forbidden) {
    if (const auto end = find_printed(text, unwanted, 0, typed)) {
      failures.push_back(for_json(unwanted) + " is forbidden, but was printed in " +
                         for_json(line_at(text, *end - 1)));
    }
  }
}

std::string indented(std::span<const std::string> lines, std::string_view margin) {
  std::string text;
  for (const std::string& line : lines) text += fmt::format("{}{}\n", margin, for_terminal(line));
  return text;
}

}  // namespace

Failures judge(const TestCase& test, const Expectations& expect, const CaseRun& run) {
  if (!run.end) return {"the emulator could not carry out the run"};

  Failures failures;
  if (run.status != expect.exit) {
    failures.push_back(fmt::format("the exit status was {} ({}), not {}",
                                   static_cast<int>(run.status), run.end->exit_reason,
                                   static_cast<int>(expect.exit)));
  }

  const std::string text = plain_text(run.console);
  const std::size_t begun = output_by_command(text, test.commands.size()).size();
  if (begun < test.commands.size() && (begun == 0 || run.end->exit_reason == "poweroff")) {
    failures.push_back("the guest never ran the command " + for_json(test.commands[begun]));
  }
  ScriptPlayer player(test.script);
  player.write(run.console);
  if (const std::size_t step = player.steps_taken(); step < test.script.size()) {
    failures.push_back(fmt::format("step {} of the script waited in vain for {}", step + 1,
                                   for_json(test.script[step].wait_for)));
  }

  ScriptPlayer user(test.terminal);
  user.write(run.terminal);
  if (const std::size_t step = user.steps_taken(); step < test.terminal.size()) {
    failures.push_back(
        fmt::format("step {} on the trusted terminal waited in vain for {}, after {}", step + 1,
                    for_json(test.terminal[step].wait_for), for_json(plain_text(run.terminal))));
  }

  judge_output(expect, without_markers(text, test.commands.size()), player.typed(), failures);
  judge_violations(expect, run, failures);
  return failures;
}

Failures compare_engines(const CaseRun& compiled, const CaseRun& interpreted) {
  if (!compiled.end || !interpreted.end) return {"an engine could not carry out the run"};
  if (compiled.end->exit_reason == "timeout" || interpreted.end->exit_reason == "timeout") {
    return {"the engines cannot be compared, because a run timed out"};
  }

  Failures failures;
  if (compiled.console != interpreted.console) {
    const auto differs = std::ranges::mismatch(compiled.console, interpreted.console).in1;
    failures.push_back(fmt::format("the engines' consoles differ from line {}",
                                   std::count(compiled.console.begin(), differs, '\n') + 1));
  }
  if (compiled.end->instructions != interpreted.end->instructions) {
    failures.push_back(fmt::format("the JIT ran {}, the interpreter {}",
                                   counted(compiled.end->instructions, "instruction"),
                                   with_commas(interpreted.end->instructions)));
  }
  if (compiled.end->state_digest != interpreted.end->state_digest) {
    failures.push_back(fmt::format("the JIT's state digest is {}, the interpreter's {}",
                                   compiled.end->state_digest, interpreted.end->state_digest));
  }
  if (!std::ranges::equal(compiled.violations, interpreted.violations, {},
                          &LoggedViolation::violation, &LoggedViolation::violation)) {
    failures.emplace_back("the engines logged different violations");
  }
  return failures;
}

// The replay has checked the state itself.
Failures compare_with_replay(const CaseRun& run, const CaseRun& replayed) {
  if (!replayed.end) {
    return {"the replay failed: " + for_terminal(split(trim(replayed.messages), '\n').back())};
  }
  Failures failures;
  if (run.console != replayed.console) {
    const auto differs = std::ranges::mismatch(run.console, replayed.console).in1;
    failures.push_back(fmt::format("the replay's console differs from line {}",
                                   std::count(run.console.begin(), differs, '\n') + 1));
  }
  if (!std::ranges::equal(run.violations, replayed.violations, {}, &LoggedViolation::violation,
                          &LoggedViolation::violation)) {
    failures.emplace_back("the replay found different violations");
  }
  return failures;
}

std::string explain(const Failures& failures, const CaseRun& run) {
  std::string text = indented(failures, "    ");
  if (!run.console.empty()) {
    const std::vector<std::string> lines = split(trim(plain_text(run.console)), '\n');
    text += "    The console ended with:\n";
    text += indented(std::span(lines).last(std::min(lines.size(), kConsoleLinesShown)), "    | ");
  }
  return text + indented(split(trim(run.messages), '\n'), "    ");
}

ExitStatus status_of_failed(const CaseRun& run) {
  return run.end ? ExitStatus::kFindings : std::max(run.status, ExitStatus::kFindings);
}

bool matches(std::string_view pattern, std::string_view text) {
  std::string glob;
  for (const char c : pattern) {
    if (c == '?' || c == '[' || c == '\\') glob += '\\';
    glob += c;
  }
  return fnmatch(glob.c_str(), std::string(text).c_str(), 0) == 0;
}

}  // namespace tools
