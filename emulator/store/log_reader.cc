#include "emulator/store/log_reader.h"

#include <cstdint>
#include <cstdlib>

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
                   .end = std::nullopt};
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
      " instructions, state_digest, exit_reason FROM runs ORDER BY id",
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

}  // namespace emulator::store
