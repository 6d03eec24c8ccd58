// sva-emu log LOG...
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "emulator/input_error.h"
#include "emulator/store/log_reader.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/integrity/ima_list.h"
#include "tools/integrity/listing.h"
#include "tools/output.h"
#include "tools/run/settings.h"
#include "tools/run_listing.h"
#include "tools/table_printer.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace store = emulator::store;
using emulator::InputError;

struct LogQuery {
  std::vector<std::string> operands;
  store::ViolationFilter filter;
  bool json = false;
  bool csv = false;
  bool with_log = false;
  bool runs = false;
  bool measurements = false;
  bool ima_text = false;
  bool ima_binary = false;

  bool is_filtered() const { return filter.run || filter.policy || filter.rule || filter.process; }
  bool is_for_ima() const { return ima_text || ima_binary; }
};

void add_log_options(OptionParser& parser, LogQuery& query) {
  using Text = const std::string&;
  store::ViolationFilter& filter = query.filter;
  parser.operands("LOG", fmt::format("Logs, or folders of them (default {})", kDefaultLog),
                  query.operands);
  parser.option("--run", "N", "Only from this run", [&](Text text) {
    filter.run = static_cast<store::RunId>(
        parse_whole_number(text, 1, std::numeric_limits<std::int64_t>::max()));
  });
  parser.option("--policy", "NAME", "Only of this policy", [&](Text t) { filter.policy = t; });
  parser.option("--rule", "NAME", "Only of this rule", [&](Text t) { filter.rule = t; });
  parser.option("--process", "NAME", "Only in this process", [&](Text t) { filter.process = t; });
  parser.flag("--json", "Print every column, as a JSON array", query.json);
  parser.flag("--csv", "Print every column, as CSV", query.csv);
  parser.flag("--with-log", "Name the log in each row, even if there is only one", query.with_log);
  parser.flag("--runs", "List the runs instead", query.runs);
  parser.flag("--measurements", "List the files that integrity measured instead",
              query.measurements);
  parser.flag("--ima-ng", "The same for one run, as Linux's IMA lists them", query.ima_text);
  parser.flag("--ima-ng-binary", "The same in IMA's binary form", query.ima_binary);
}

void require_consistent(const LogQuery& query) {
  if (query.json && query.csv) throw InputError("--json and --csv cannot be combined");
  if (query.runs && (query.is_filtered() || query.measurements || query.is_for_ima())) {
    throw InputError("--runs takes no filter, and lists nothing else");
  }
  if ((query.measurements || query.is_for_ima()) && (query.filter.policy || query.filter.rule)) {
    throw InputError("measurements have no policy or rule");
  }
  if (query.is_for_ima() && (query.json || query.csv || query.with_log || query.filter.process ||
                             (query.ima_text && query.ima_binary))) {
    throw InputError("an ima-ng list takes one log, and no other option than --run");
  }
}

bool names_folder(const std::string& operand) {
  std::error_code missing;
  return fs::is_directory(operand, missing);
}

// By name as well as by content, so that a damaged log is reported rather than passed over.
std::vector<std::string> logs_below(const std::string& folder) {
  std::vector<std::string> logs;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code gone;
    if (entry->is_directory(gone)
            ? !entry->is_symlink(gone)
            : entry->path().extension() == ".db" ||
                  (entry->is_regular_file(gone) && store::looks_like_log(entry->path()))) {
      logs.push_back(entry->path());
    }
  }
  if (error) throw InputError(fmt::format("cannot read {}: {}", folder, error.message()));
  std::ranges::sort(logs);
  return logs;
}

std::vector<store::LoggedRun> runs_of(const store::LogReader& log, const std::string& file,
                                      std::optional<store::RunId> needed) {
  std::vector<store::LoggedRun> runs = log.runs();
  if (needed && std::ranges::count(runs, *needed, &store::LoggedRun::id) == 0) {
    throw InputError(fmt::format("{} has no run {}; it has {}", file,
                                 static_cast<std::int64_t>(*needed), counted(runs.size(), "run")));
  }
  return runs;
}

void print_ima_list(const LogQuery& query) {
  const std::string& file = query.operands.front();
  const store::LogReader log(file);
  runs_of(log, file, query.filter.run);
  const auto rows = log.measurements_of_one_run(query.filter.run);
  if (rows.empty()) say("there are no such measurements");
  std::string list;
  for (const store::LoggedMeasurement& row : rows) {
    list += query.ima_text ? as_ima_text(row.measurement) : as_ima_binary(row.measurement);
  }
  print(list);
}

// Reads one log at a time, so there may be any number.
class LogLister {
 public:
  explicit LogLister(const LogQuery& query)
      : query_(query),
        table_(query.json  ? TablePrinter::Form::kJson
               : query.csv ? TablePrinter::Form::kCsv
                           : TablePrinter::Form::kLines,
               query.runs           ? cells_of(store::LoggedRun())
               : query.measurements ? cells_of(store::LoggedMeasurement())
                                    : cells_of(store::LoggedViolation()),
               query.with_log) {}

  ExitStatus list() {
    for (const std::string& operand : query_.operands) {
      const std::uint64_t before = logs_read_ + failures_;
      add_or_report(operand);
      if (logs_read_ + failures_ == before) fail(fmt::format("there are no logs in {}", operand));
    }
    if (logs_read_ > 0) table_.finish();
    if (logs_read_ > 0 && table_.rows() == 0) say_nothing_found();
    return failures_ == 0 ? ExitStatus::kClean : ExitStatus::kBadInput;
  }

 private:
  void add_or_report(const std::string& name) {
    try {
      if (names_folder(name)) {
        for (const std::string& each : logs_below(name)) add_or_report(each);
      } else {
        add_log(name);
      }
    } catch (const store::BadLog& error) {
      fail(error.what());
    } catch (const InputError& error) {
      fail(error.what());
    }
  }

  void fail(std::string_view message) {
    say(message);
    ++failures_;
  }

  void add_log(const std::string& file) {
    const store::LogReader log(file);
    table_.begin_log(file);
    // Before the runs, so that a run which starts meanwhile cannot leave rows without a heading.
    auto violations = query_.runs || query_.measurements ? std::vector<store::LoggedViolation>()
                                                         : log.violations(query_.filter);
    const std::vector<store::LoggedRun> runs = runs_of(log, file, query_.filter.run);
    if (query_.runs) {
      for (const store::LoggedRun& run : runs) table_.add(cells_of(run), as_line(run));
    } else if (query_.measurements) {
      add_measurements(log);
    } else {
      add_violations(runs, std::move(violations));
    }
    ++logs_read_;
    runs_read_ += runs.size();
  }

  void add_measurements(const store::LogReader& log) {
    for (const store::LoggedMeasurement& row : log.measurements(query_.filter.run)) {
      if (!query_.filter.process || row.measurement.process == query_.filter.process) {
        table_.add(cells_of(row), as_line(row));
      }
    }
  }

  // Only runs that have rows get a heading, so nothing found means nothing on stdout.
  void add_violations(std::span<const store::LoggedRun> runs,
                      std::vector<store::LoggedViolation> rows) {
    if (!query_.json && !query_.csv) {
      std::ranges::sort(rows, {}, [](const auto& row) { return std::pair(row.run, row.id); });
    }
    std::optional<store::RunId> current;
    for (const store::LoggedViolation& row : rows) {
      if (std::exchange(current, row.run) != row.run) {
        std::string heading = fmt::format("run {}", static_cast<std::int64_t>(row.run));
        if (const auto run = std::ranges::find(runs, row.run, &store::LoggedRun::id);
            run != runs.end()) {
          heading += fmt::format(", {}: {}", run->started, run->start.command);
        }
        table_.add_heading(for_terminal(heading));
      }
      table_.add(cells_of(row), "  " + as_line(row));
    }
  }

  void say_nothing_found() const {
    if (query_.measurements) {
      say("there are no such measurements");
    } else if (!query_.runs && !query_.json && !query_.csv) {
      say(fmt::format("no {}violations in {} ({})", query_.is_filtered() ? "such " : "",
                      query_.with_log ? counted(logs_read_, "log") : query_.operands.front(),
                      counted(runs_read_, "run")));
    }
  }

  const LogQuery& query_;
  TablePrinter table_;
  std::uint64_t logs_read_ = 0;
  std::uint64_t runs_read_ = 0;
  std::uint64_t failures_ = 0;
};

}  // namespace

ExitStatus log_command(const Invocation& invocation) {
  LogQuery query;
  OptionParser parser("sva-emu log", "Lists the violations in logs, also while guests run.",
                      "With several logs or a folder, each row names its log. One that cannot be "
                      "read is\nreported, the rest are listed, and the status is 2.\n\n"
                      "A log is an ordinary SQLite file: sqlite3 can ask it anything else.");
  add_log_options(parser, query);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (query.operands.empty()) query.operands.emplace_back(kDefaultLog);
  query.with_log |= query.operands.size() > 1 || names_folder(query.operands.front());
  require_consistent(query);
  if (!query.is_for_ima()) return LogLister(query).list();
  print_ima_list(query);
  return ExitStatus::kClean;
}

}  // namespace tools
