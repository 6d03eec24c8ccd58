#include "emulator/store/run_log.h"

#include <fmt/core.h>

#include <optional>
#include <string>

#include "emulator/store/database.h"
#include "emulator/store/format.h"

namespace emulator::store {
namespace {

template <typename T>
Parameter integer(T value) {
  return static_cast<std::int64_t>(value);
}

Parameter or_null(const std::string& text) {
  return text.empty() ? Parameter(nullptr) : text;
}

Parameter or_null(std::optional<std::int64_t> number) {
  return number ? Parameter(*number) : nullptr;
}

// Text, because SQLite's integers are signed and kernel addresses would read as negative.
template <typename Space>
Parameter hex(cpu::Address<Space> address) {
  return fmt::format("{:#x}", address.value());
}

template <typename Space>
Parameter or_null(std::optional<cpu::Address<Space>> address) {
  return address ? hex(*address) : nullptr;
}

}  // namespace

RunLog::RunLog(const std::filesystem::path& file, const RunStart& start)
    : database_(open_to_write(file)),
      id_{database_->insert(
          "INSERT INTO runs (started, command, policies, seed, machine_revision, full_seed,"
          " guest_start_time) VALUES (strftime('%Y-%m-%dT%H:%M:%SZ', 'now'), ?, ?, ?, ?, ?, ?)",
          {start.command, start.policies, start.seed, integer(start.machine_revision),
           start.full_seed, start.guest_start_time})} {}

RunLog::~RunLog() {
  database_->end_write_ahead_log();
}

void RunLog::add_armed(std::string_view policy, cpu::Steps instruction) {
  database_->insert("INSERT INTO armed (run_id, policy, instruction) VALUES (?, ?, ?)",
                    {integer(id_), std::string(policy), integer(instruction)});
}

ViolationId RunLog::add_violation(const Violation& violation) {
  return ViolationId{database_->insert(
      "INSERT INTO violations (run_id, instruction, cpu, policy, rule, action, count, rip, symbol,"
      " pid, process, address, physical, detail) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {integer(id_), integer(violation.instruction), integer(violation.cpu), violation.policy,
       violation.rule, std::string(name_of(violation.action)), integer(violation.count),
       hex(violation.rip), or_null(violation.symbol), or_null(violation.pid),
       or_null(violation.process), or_null(violation.address), or_null(violation.physical),
       or_null(violation.detail)})};
}

void RunLog::set_count(ViolationId violation, std::uint64_t count) {
  database_->run("UPDATE violations SET count = ? WHERE id = ? AND run_id = ?",
                 {integer(count), integer(violation), integer(id_)});
}

void RunLog::add_measurement(const Measurement& measurement) {
  database_->insert(
      "INSERT INTO measurements (run_id, instruction, pid, process, path, algorithm, digest,"
      " verdict) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
      {integer(id_), integer(measurement.instruction), or_null(measurement.pid),
       or_null(measurement.process), or_null(measurement.path), measurement.algorithm,
       measurement.digest, measurement.verdict});
}

void RunLog::append(const JournalEntry& entry) {
  database_->insert(
      "INSERT INTO inputs (run_id, instruction, time, kind, data) VALUES (?, ?, ?, ?, ?)",
      {integer(id_), integer(entry.position), integer(entry.time.count()), integer(entry.kind),
       std::as_bytes(std::span(entry.bytes))});
}

void RunLog::finish(const RunEnd& end) {
  database_->run(
      "UPDATE runs SET instructions = ?, state_digest = ?, exit_reason = ? WHERE id = ?",
      {integer(end.instructions), or_null(end.state_digest), end.exit_reason, integer(id_)});
}

}  // namespace emulator::store
