#include "emulator/store/log_reader.h"

#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>

#include "emulator/compression.h"
#include "emulator/store/contents.h"
#include "emulator/store/database.h"
#include "emulator/store/format.h"

namespace emulator::store {
namespace {

template <typename T>
T number(const Row& row, int column) {
  return static_cast<T>(row.integer(column).value_or(0));
}

template <typename Address>
std::optional<Address> address(const Row& row, int column) {
  const std::string text = row.text(column);
  if (text.empty()) return std::nullopt;
  return Address(std::strtoull(text.c_str(), nullptr, 16));
}

Parameter or_null(const std::optional<std::string>& text) {
  return text ? Parameter(*text) : nullptr;
}

LoggedRun run_in(const Row& row) {
  LoggedRun run = {.id = number<RunId>(row, 0),
                   .started = row.text(1),
                   .start = {.command = row.text(2),
                             .policies = row.text(3),
                             .seed = row.text(4),
                             .full_seed = row.text(5),
                             .guest_start_time = number<std::int64_t>(row, 6),
                             .machine_revision = number<std::uint32_t>(row, 7)},
                   .end = std::nullopt,
                   .reached = number<cpu::Steps>(row, 11)};
  if (row.integer(12)) run.start.replay_of = number<RunId>(row, 12);
  if (row.integer(8)) {
    run.end = {.instructions = number<cpu::Steps>(row, 8),
               .state_digest = row.text(9),
               .exit_reason = row.text(10)};
  }
  return run;
}

LoggedViolation violation_in(const Row& row) {
  const bool denied = row.text(6) == name_of(Action::kDenied);
  return {.id = number<ViolationId>(row, 0),
          .run = number<RunId>(row, 1),
          .violation = {.instruction = number<cpu::Steps>(row, 2),
                        .cpu = number<unsigned>(row, 3),
                        .policy = row.text(4),
                        .rule = row.text(5),
                        .action = denied ? Action::kDenied : Action::kAudited,
                        .count = number<std::uint64_t>(row, 7),
                        .rip = address<cpu::Virtual>(row, 8).value_or(cpu::Virtual()),
                        .symbol = row.text(9),
                        .pid = row.integer(10),
                        .process = row.text(11),
                        .address = address<cpu::Virtual>(row, 12),
                        .physical = address<cpu::Physical>(row, 13),
                        .detail = row.text(14)}};
}

}  // namespace

LogReader::LogReader(const std::filesystem::path& file) : database_(open_to_read(file)) {}
LogReader::~LogReader() = default;

std::vector<LoggedRun> LogReader::runs() const {
  std::vector<LoggedRun> runs;
  database_->run(
      "SELECT id, started, command, policies, seed, full_seed, guest_start_time, machine_revision,"
      " instructions, state_digest, exit_reason, reached, replay_of FROM runs ORDER BY id",
      {}, [&](const Row& row) { runs.push_back(run_in(row)); });
  return runs;
}

std::vector<LoggedViolation> LogReader::violations(const ViolationFilter& filter) const {
  std::vector<LoggedViolation> violations;
  database_->run(
      "SELECT id, run_id, instruction, cpu, policy, rule, action, count, rip, symbol, pid, process,"
      " address, physical, detail FROM violations"
      " WHERE (?1 IS NULL OR run_id = ?1) AND (?2 IS NULL OR policy = ?2)"
      " AND (?3 IS NULL OR rule = ?3) AND (?4 IS NULL OR process = ?4) ORDER BY id",
      {filter.run ? Parameter(static_cast<std::int64_t>(*filter.run)) : nullptr,
       or_null(filter.policy), or_null(filter.rule), or_null(filter.process)},
      [&](const Row& row) { violations.push_back(violation_in(row)); });
  return violations;
}

std::vector<LoggedMeasurement> LogReader::measurements(std::optional<RunId> run) const {
  std::vector<LoggedMeasurement> rows;
  database_->run(
      "SELECT id, run_id, instruction, pid, process, path, algorithm, digest, verdict, purpose,"
      " aggregate FROM measurements WHERE ?1 IS NULL OR run_id = ?1 ORDER BY id",
      {run ? Parameter(static_cast<std::int64_t>(*run)) : nullptr}, [&](const Row& row) {
        rows.push_back({.id = number<std::int64_t>(row, 0),
                        .run = number<RunId>(row, 1),
                        .measurement = {.instruction = number<cpu::Steps>(row, 2),
                                        .pid = row.integer(3),
                                        .process = row.text(4),
                                        .path = row.text(5),
                                        .algorithm = row.text(6),
                                        .digest = row.text(7),
                                        .verdict = row.text(8),
                                        .purpose = row.text(9),
                                        .aggregate = row.text(10)}});
      });
  return rows;
}

std::vector<LoggedMeasurement> LogReader::measurements_of_one_run(std::optional<RunId> run) const {
  return measurements(
      run.value_or(RunId{database_->integer("SELECT ifnull(max(run_id), 0) FROM measurements")}));
}

std::vector<JournalEntry> LogReader::inputs(RunId run) const {
  std::vector<JournalEntry> entries;
  database_->run("SELECT instruction, time, kind, data FROM inputs WHERE run_id = ? ORDER BY id",
                 {static_cast<std::int64_t>(run)}, [&](const Row& row) {
                   entries.push_back({.position = number<cpu::Steps>(row, 0),
                                      .time = cpu::Time(number<cpu::Time::rep>(row, 1)),
                                      .kind = number<JournalEntry::Kind>(row, 2),
                                      .bytes = std::string(row.bytes(3))});
                 });
  return entries;
}

std::map<std::string, cpu::Steps> LogReader::armed(RunId run) const {
  std::map<std::string, cpu::Steps> positions;
  database_->run("SELECT policy, instruction FROM armed WHERE run_id = ?",
                 {static_cast<std::int64_t>(run)},
                 [&](const Row& row) { positions[row.text(0)] = number<cpu::Steps>(row, 1); });
  return positions;
}

std::vector<Unarmed> LogReader::unarmed(RunId run) const {
  std::vector<Unarmed> all;
  database_->run("SELECT policy, rule, reason FROM unarmed WHERE run_id = ? ORDER BY rowid",
                 {static_cast<std::int64_t>(run)},
                 [&](const Row& row) { all.push_back({row.text(0), row.text(1), row.text(2)}); });
  return all;
}

std::vector<Relaxation> LogReader::relaxations(RunId run) const {
  std::vector<Relaxation> all;
  database_->run(
      "SELECT policy, rule, kind, symbol, module, reason, count FROM relaxations WHERE run_id = ?"
      " ORDER BY rowid",
      {static_cast<std::int64_t>(run)}, [&](const Row& row) {
        all.push_back({row.text(0), row.text(1), row.text(2), row.text(3), row.text(4), row.text(5),
                       row.integer(6)});
      });
  return all;
}

Recipe LogReader::recipe(RunId run) const {
  Recipe recipe;
  database_->run("SELECT name, value FROM settings WHERE run_id = ?",
                 {static_cast<std::int64_t>(run)},
                 [&](const Row& row) { recipe.settings[row.text(0)] = row.bytes(1); });
  database_->run("SELECT name, path, digest, kept FROM files WHERE run_id = ?",
                 {static_cast<std::int64_t>(run)}, [&](const Row& row) {
                   RecipeFile& file = recipe.files[row.text(0)];
                   file.path = row.bytes(1);
                   if (number<bool>(row, 3)) {
                     file.contents =
                         std::make_shared<Bytes>(read_contents(*database_, row.text(2)));
                   } else {
                     file.digest = row.text(2);
                   }
                 });
  return recipe;
}

std::vector<StateDigests> LogReader::digests(RunId run) const {
  std::vector<StateDigests> all;
  database_->run(
      "SELECT instruction, at_end, component, digest FROM digests WHERE run_id = ?"
      " ORDER BY instruction, at_end",
      {static_cast<std::int64_t>(run)}, [&](const Row& row) {
        const auto instruction = number<cpu::Steps>(row, 0);
        const auto at_end = number<bool>(row, 1);
        if (all.empty() || all.back().instruction != instruction || all.back().at_end != at_end) {
          all.push_back({.instruction = instruction, .at_end = at_end});
        }
        all.back().by_component[row.text(2)] = row.text(3);
      });
  return all;
}

void LogReader::replaced_blocks(RunId since, const std::filesystem::path& image,
                                const std::function<void(std::uint64_t, ByteView)>& take) const {
  database_->run(
      "SELECT position, data FROM replaced_blocks WHERE run_id >= ? AND image = ? ORDER BY id DESC",
      {static_cast<std::int64_t>(since), text_bytes(image.native())}, [&](const Row& row) {
        const auto blocks = decompress(text_bytes(row.bytes(1)), kMostReplacedBytes);
        if (!blocks) {
          throw BadLog(fmt::format("the log {} is damaged: it has lost blocks of {}",
                                   database_->file().string(), image.string()));
        }
        take(number<std::uint64_t>(row, 0), *blocks);
      });
}

}  // namespace emulator::store
