// sva-emu log LOG
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>

#include "emulator/input_error.h"
#include "emulator/store/log_reader.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/integrity/listing.h"
#include "tools/output.h"
#include "tools/run/settings.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {
namespace {

namespace store = emulator::store;
using emulator::InputError;

void add_filter_options(OptionParser& parser, store::ViolationFilter& filter) {
  using Text = const std::string&;
  parser.option("--run", "N", "Only from this run", [&](Text text) {
    filter.run = static_cast<store::RunId>(
        parse_whole_number(text, 1, std::numeric_limits<std::int64_t>::max()));
  });
  parser.option("--policy", "NAME", "Only of this policy", [&](Text t) { filter.policy = t; });
  parser.option("--rule", "NAME", "Only of this rule", [&](Text t) { filter.rule = t; });
  parser.option("--process", "NAME", "Only in this process", [&](Text t) { filter.process = t; });
}

// Only runs that have rows get a heading, so nothing found means nothing on stdout.
void print_by_run(std::span<const store::LoggedRun> runs,
                  std::vector<store::LoggedViolation> rows) {
  std::ranges::sort(rows, {}, [](const auto& row) { return std::pair(row.run, row.id); });
  std::optional<store::RunId> current;
  for (const store::LoggedViolation& row : rows) {
    if (std::exchange(current, row.run) != row.run) {
      std::string heading = fmt::format("run {}", static_cast<std::int64_t>(row.run));
      if (const auto run = std::ranges::find(runs, row.run, &store::LoggedRun::id);
          run != runs.end()) {
        heading += fmt::format(", {}: {}", run->started, run->start.command);
      }
      print(for_terminal(heading) + "\n");
    }
    print("  " + as_line(row) + "\n");
  }
}

void print_runs(std::span<const store::LoggedRun> runs) {
  for (const store::LoggedRun& run : runs) {
    const std::string kind =
        run.start.replay_of
            ? fmt::format("a replay of run {}, ", static_cast<std::int64_t>(*run.start.replay_of))
            : "";
    const std::string ending = run.end ? fmt::format("{} at instruction {}", run.end->exit_reason,
                                                     with_commas(run.end->instructions))
                                       : "running or killed";
    print(for_terminal(fmt::format("run {}, {}, {}policy {}, {}: {}",
                                   static_cast<std::int64_t>(run.id), run.started, kind,
                                   run.start.policies, ending, run.start.command)) +
          "\n");
  }
}

void print_measurements(const store::LogReader& log, const store::ViolationFilter& filter,
                        MeasurementForm form) {
  auto rows = form >= MeasurementForm::kImaText ? log.measurements_of_one_run(filter.run)
                                                : log.measurements(filter.run);
  std::erase_if(rows, [&](const store::LoggedMeasurement& row) {
    return filter.process && row.measurement.process != filter.process;
  });
  if (rows.empty()) say("there are no such measurements");
  print(listing_of(rows, form));
}

}  // namespace

ExitStatus log_command(const Invocation& invocation) {
  std::vector<std::string> logs;
  store::ViolationFilter filter;
  bool json = false;
  bool csv = false;
  bool runs_only = false;
  bool measurements = false;
  bool ima = false;
  bool ima_binary = false;
  OptionParser parser("sva-emu log", "Lists the violations in a log, also while a guest runs.",
                      "The log is an ordinary SQLite file: sqlite3 can ask it anything else.");
  parser.operands("LOG", fmt::format("The log (default {})", kDefaultLog), logs);
  add_filter_options(parser, filter);
  parser.flag("--json", "Print every column, as a JSON array", json);
  parser.flag("--csv", "Print every column, as CSV", csv);
  parser.flag("--runs", "List the runs instead", runs_only);
  parser.flag("--measurements", "List the files that integrity measured instead", measurements);
  parser.flag("--ima-ng", "The same for one run, as Linux's IMA lists them", ima);
  parser.flag("--ima-ng-binary", "The same in IMA's binary form", ima_binary);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (json && csv) throw InputError("--json and --csv cannot be combined");
  const bool filtered = filter.run || filter.policy || filter.rule || filter.process;
  const bool as_ima = ima || ima_binary;
  if (runs_only && (json || csv || filtered || measurements || as_ima)) {
    throw InputError("--runs takes no other option");
  }
  if ((measurements || as_ima) && (filter.policy || filter.rule)) {
    throw InputError("measurements have no policy or rule");
  }
  if (as_ima && (json || csv || filter.process || (ima && ima_binary))) {
    throw InputError("an ima-ng list takes no other option than --run");
  }
  if (logs.size() > 1) throw InputError(fmt::format("unexpected second log '{}'", logs[1]));

  const std::string file = logs.empty() ? std::string(kDefaultLog) : logs.front();
  const store::LogReader reader(file);
  const std::vector<store::LoggedViolation> rows = reader.violations(filter);
  const std::vector<store::LoggedRun> runs = reader.runs();
  if (filter.run && std::ranges::count(runs, *filter.run, &store::LoggedRun::id) == 0) {
    throw InputError(fmt::format("{} has no run {}; it has {}", file,
                                 static_cast<std::int64_t>(*filter.run),
                                 counted(runs.size(), "run")));
  }

  if (runs_only) {
    print_runs(runs);
  } else if (measurements || as_ima) {
    using enum MeasurementForm;
    print_measurements(reader, filter,
                       ima          ? kImaText
                       : ima_binary ? kImaBinary
                       : json       ? kJson
                       : csv        ? kCsv
                                    : kLines);
  } else if (json || csv) {
    print(json ? as_json(rows) : as_csv(rows));
  } else if (rows.empty()) {
    say(fmt::format("no {}violations in {} ({})", filtered ? "such " : "", file,
                    counted(runs.size(), "run")));
  } else {
    print_by_run(runs, rows);
  }
  return ExitStatus::kClean;
}

}  // namespace tools
