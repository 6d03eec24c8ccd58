// Logs: damaged as files, and whole but with any values in their rows.
#include <fmt/core.h>
#include <sqlite3.h>

#include <memory>
#include <string>

#include "cpu-model/check.h"
#include "tests/fuzz/target.h"
#include "tools/debugger/report_page.h"
#include "tools/run/replay.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace fuzz {
namespace {

namespace store = emulator::store;

const Bytes& sample_log() {
  static const Bytes log = contents_of(SAMPLE_LOG);
  return log;
}

// As `log` and `report` do.
bool shows_violations(const std::filesystem::path& file) {
  const store::LogReader log(file);
  std::vector<tools::debugger::RunReport> reports;
  for (const store::LoggedRun& run : log.runs()) {
    reports.push_back({run, log.violations({.run = run.id}), log.armed(run.id), log.unarmed(run.id),
                       log.relaxations(run.id)});
    for (const auto& input : log.inputs(run.id)) reports.back().inputs.push_back(input.position);
    log.recipe(run.id);
    log.digests(run.id);
  }
  log.measurements_of_one_run(std::nullopt);
  report_page("log", reports);
  const std::vector<store::LoggedViolation> rows = log.violations();
  for (const store::LoggedViolation& row : rows) {
    cpu::check(tools::as_line(row).find('\x1b') == std::string::npos, "a row is safe to show");
    tools::json_object(tools::cells_of(row));
    tools::csv_line(tools::cells_of(row));
  }
  return !rows.empty();
}

bool take_log(ByteView input) {
  const std::filesystem::path file = as_file(input);
  for (const char* side : {"-wal", "-shm"}) std::filesystem::remove(file.string() + side);
  return shows_violations(file);
}

struct EditedLog {
  Bytes bytes;
  int changes;
};

// The sample, after an input whose lines are "TABLE COLUMN ROW VALUE".
EditedLog edited_log(std::string_view edits) {
  sqlite3* opened = nullptr;
  sqlite3_open(":memory:", &opened);
  const std::unique_ptr<sqlite3, int (*)(sqlite3*)> database(opened, sqlite3_close);
  Bytes log = sample_log();
  log.resize(2 * log.size());
  sqlite3_deserialize(opened, "main", reinterpret_cast<unsigned char*>(log.data()),
                      std::ssize(sample_log()), std::ssize(log), 0);
  for (const std::string& line : tools::split(edits, '\n')) {
    const std::vector<std::string> words = tools::split(line, ' ');
    if (words.size() < 4) continue;
    const char* key = words[0] == "settings" || words[0] == "files" ? "name"
                      : words[0] == "digests"                       ? "component"
                                                                    : "rowid";
    const std::unique_ptr<char, void (*)(void*)> sql(
        sqlite3_mprintf(R"(UPDATE "%w" SET "%w" = %Q WHERE %s = %Q)", words[0].c_str(),
                        words[1].c_str(), words[3].c_str(), key, words[2].c_str()),
        sqlite3_free);
    sqlite3_exec(opened, sql.get(), nullptr, nullptr, nullptr);
  }
  sqlite3_int64 size = 0;
  sqlite3_serialize(opened, "main", &size, SQLITE_SERIALIZE_NOCOPY);
  return {{log.begin(), log.begin() + size}, sqlite3_total_changes(opened)};
}

Seeds row_seeds() {
  return {copy_of("violations count 1 9223372036854775807\nviolations instruction 1 -1\n"
                  "violations symbol 1 f+0x1\nviolations rip 1 0xffffffffffffffff\n"),
          copy_of("runs instructions 2 0\nruns reached 2 -9223372036854775808\n"
                  "armed instruction 1 9223372036854775807\nrelaxations count 1 -1\n"),
          copy_of("settings value memory 8388608\nsettings value cpus 2\n"
                  "settings value start-time 1735689600\nsettings value append console\n"),
          copy_of("inputs data 1 a\ninputs kind 1 1\ninputs time 2 9223372036854775807\n"
                  "inputs instruction 3 -1\nfiles path kernel /guest\n")};
}

// The sample claims today's revision, so that a later machine is still built from it.
bool take_rows(ByteView input) try {
  constexpr cpu::Steps kSteps = 1000;
  const EditedLog log =
      edited_log(fmt::format("settings value machine-revision {}\n{}", emulator::kMachineRevision,
                             emulator::as_text(input)));
  if (log.changes < 2) return false;
  const std::filesystem::path file = as_file(log.bytes);
  shows_violations(file);
  tools::Replay replay({.log = file, .run = store::RunId{1}, .engine = cpu::Engine::kInterpreter});
  // An edit can leave the guest asleep for years.
  replay.on_heartbeat([&] {
    if (replay.machine().now() > std::chrono::seconds(1)) replay.pause();
  });
  replay.run_to(kSteps);
  return true;
} catch (const emulator::ReplayDiverged&) {
  return true;
}

}  // namespace

std::vector<Target> log_targets() {
  return {{"log", 500, [] { return Seeds{sample_log()}; }, take_log},
          {"log-rows", 100, row_seeds, take_rows}};
}

}  // namespace fuzz
