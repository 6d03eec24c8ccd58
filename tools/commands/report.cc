// sva-emu report LOG -o FILE.html
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <tuple>

#include "emulator/input_error.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/debugger/explanation.h"
#include "tools/debugger/report_page.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace store = emulator::store;
using debugger::RunReport;
using emulator::InputError;

constexpr std::size_t kDefaultExplanations = 20;
constexpr std::size_t kMostExplanations = 10'000;

std::vector<RunReport> read_runs(const ReplayOptions& options) {
  const store::LogReader reader(options.log);
  std::vector<RunReport> reports;
  for (const store::LoggedRun& run : reader.runs()) {
    if (options.run.value_or(run.id) != run.id) continue;
    RunReport& report =
        reports.emplace_back(RunReport{.run = run,
                                       .violations = reader.violations({.run = run.id}),
                                       .armed = reader.armed(run.id),
                                       .unarmed = reader.unarmed(run.id),
                                       .relaxations = reader.relaxations(run.id)});
    for (const emulator::JournalEntry& input :
         reader.inputs(run.start.replay_of.value_or(run.id))) {
      if (input.kind != emulator::JournalEntry::Kind::kStop)
        report.inputs.push_back(input.position);
    }
  }
  if (options.run && reports.empty()) {
    throw InputError(fmt::format("{} has no run {}", options.log.string(),
                                 static_cast<std::int64_t>(*options.run)));
  }
  std::ranges::reverse(reports);
  return reports;
}

// The first of each rule, then the first of each process, and only then their later ones, so that a
// flood crowds nothing out. Within each round, the newest run comes first.
std::map<store::RunId, std::vector<store::LoggedViolation>> choose(
    const std::vector<RunReport>& reports, std::size_t count) {
  struct Ranked {
    std::tuple<std::size_t, std::size_t, std::size_t> round;
    const store::LoggedViolation* row;
  };
  std::vector<Ranked> ranked;
  for (const RunReport& report : reports) {
    std::map<std::string, std::map<std::string, std::size_t>> seen;
    for (const store::LoggedViolation& row : report.violations) {
      auto& processes = seen[row.violation.policy + " " + row.violation.rule];
      const std::size_t earlier = processes[row.violation.process]++;
      ranked.push_back({{earlier, processes.size(), ranked.size()}, &row});
    }
  }
  std::ranges::sort(ranked, {}, &Ranked::round);
  ranked.resize(std::min(ranked.size(), count));
  std::ranges::sort(ranked, {}, [](const Ranked& each) { return each.row->id; });
  std::map<store::RunId, std::vector<store::LoggedViolation>> chosen;
  for (const Ranked& each : ranked) chosen[each.row->run].push_back(*each.row);
  return chosen;
}

void explain(ReplayOptions options, const std::vector<store::LoggedViolation>& rows,
             RunReport& report) {
  options.run = report.run.id;
  const auto run = static_cast<std::int64_t>(report.run.id);
  say(fmt::format("explaining {} of run {}", counted(rows.size(), "violation"), run));
  debugger::Explanations explained = debugger::explain_violations(options, rows);
  report.why_not_replayed = explained.why_not_replayed;
  if (!report.why_not_replayed.empty()) say("warning: " + report.why_not_replayed);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    // The page has the rule above its violations.
    debugger::Document& document = explained.documents[i];
    report.explanations[rows[i].id] = {document.begin() + 1, document.end()};
  }
}

// The log has no output, so that takes a replay. Only a machine with a cache is worth one.
void add_heat_maps(ReplayOptions options, RunReport& report) {
  constexpr std::size_t kMostOutput = 16 << 20;
  const auto settings = store::LogReader(options.log).recipe(report.run.id).settings;
  if (!settings.contains("cache.ways")) return;
  say(fmt::format("looking for heat maps in run {}", static_cast<std::int64_t>(report.run.id)));
  options.run = report.run.id;
  std::string console;
  try {
    Replay replay(options);
    replay.on_output([&](std::string_view output) {
      if (console.size() < kMostOutput) console += output;
    });
    replay.run_to(replay.end());
  } catch (const InputError& error) {
    report.why_not_replayed = error.what();
    say("warning: " + report.why_not_replayed);
  }
  report.heat_maps = debugger::heat_maps_in(console);
}

}  // namespace

ExitStatus report_command(const Invocation& invocation) {
  std::vector<std::string> logs;
  std::filesystem::path output;
  std::size_t explanations = kDefaultExplanations;
  ReplayOptions options;
  OptionParser parser("sva-emu report",
                      "Writes one HTML page about a log's runs, with their violations explained.",
                      "Without --run, the page covers every run.");
  parser.operands("LOG", "The log", logs);
  parser.path_option("-o,--output", "The page to write", output);
  parser.option("--explanations", "N",
                fmt::format("Explain at most this many violations (default {})", explanations),
                [&](const std::string& text) {
                  explanations = parse_whole_number(text, 0, kMostExplanations);
                });
  options.add_to(parser);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (logs.size() != 1 || output.empty()) {
    throw InputError("name one log and a page: sva-emu report LOG -o FILE.html");
  }
  options.log = logs.front();
  std::vector<RunReport> reports = read_runs(options);
  if (std::error_code absent; std::filesystem::equivalent(output, options.log, absent)) {
    throw InputError("the page would overwrite the log");
  }

  // A first version shows that the file can be written, before the long part.
  write_file(output, report_page(logs.front(), reports));
  const auto chosen = choose(reports, explanations);
  for (RunReport& report : reports) {
    if (chosen.contains(report.run.id)) explain(options, chosen.at(report.run.id), report);
    if (report.why_not_replayed.empty()) add_heat_maps(options, report);
  }
  write_file(output, report_page(logs.front(), reports));
  say("wrote " + output.string());
  return ExitStatus::kClean;
}

}  // namespace tools
