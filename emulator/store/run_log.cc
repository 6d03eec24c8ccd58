#include "emulator/store/run_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "emulator/compression.h"
#include "emulator/store/contents.h"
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

RunLog::RunLog(const std::filesystem::path& file, const RunStart& start, const Recipe& recipe)
    : database_(open_to_write(file)) {
  database_->transaction([&] {
    id_ = RunId{database_->insert(
        "INSERT INTO runs (started, command, policies, seed, machine_revision, full_seed,"
        " guest_start_time, replay_of)"
        " VALUES (strftime('%Y-%m-%dT%H:%M:%SZ', 'now'), ?, ?, ?, ?, ?, ?, ?)",
        {start.command, start.policies, start.seed, integer(start.machine_revision),
         start.full_seed, start.guest_start_time,
         start.replay_of ? integer(*start.replay_of) : nullptr})};
    add_recipe(recipe);
  });
}

void RunLog::add_recipe(const Recipe& recipe) {
  for (const auto& [name, value] : recipe.settings) {
    database_->run("INSERT INTO settings (run_id, name, value) VALUES (?, ?, ?)",
                   {integer(id_), name, text_bytes(value)});
  }
  for (const auto& [name, file] : recipe.files) {
    database_->run("INSERT INTO files (run_id, name, path, digest, kept) VALUES (?, ?, ?, ?, ?)",
                   {integer(id_), name, text_bytes(file.path),
                    file.contents ? keep_contents(*database_, *file.contents) : file.digest,
                    integer(file.contents != nullptr)});
  }
}

RunLog::~RunLog() {
  database_->end_write_ahead_log();
}

void RunLog::add_armed(std::string_view policy, cpu::Steps instruction) {
  database_->insert("INSERT INTO armed (run_id, policy, instruction) VALUES (?, ?, ?)",
                    {integer(id_), std::string(policy), integer(instruction)});
}

void RunLog::add_unarmed(const Unarmed& unarmed) {
  database_->insert("INSERT INTO unarmed (run_id, policy, rule, reason) VALUES (?, ?, ?, ?)",
                    {integer(id_), unarmed.policy, or_null(unarmed.rule), unarmed.reason});
}

void RunLog::add_protected(const ProtectedProcess& process) {
  database_->insert(
      "INSERT INTO protected (run_id, instruction, pid, process, path, cause)"
      " VALUES (?, ?, ?, ?, ?, ?)",
      {integer(id_), integer(process.instruction), or_null(process.pid), or_null(process.process),
       or_null(process.path), process.cause});
}

void RunLog::set_relaxations(const std::vector<Relaxation>& relaxations) {
  if (relaxations.empty()) return;
  database_->transaction([&] {
    database_->run("DELETE FROM relaxations WHERE run_id = ?", {integer(id_)});
    for (const Relaxation& row : relaxations) {
      database_->insert(
          "INSERT INTO relaxations (run_id, policy, rule, kind, symbol, module, reason, count)"
          " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
          {integer(id_), row.policy, row.rule, row.kind, or_null(row.symbol), or_null(row.module),
           or_null(row.reason), or_null(row.count)});
    }
  });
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
      " verdict, purpose, aggregate) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {integer(id_), integer(measurement.instruction), or_null(measurement.pid),
       or_null(measurement.process), or_null(measurement.path), measurement.algorithm,
       measurement.digest, measurement.verdict, or_null(measurement.purpose),
       or_null(measurement.aggregate)});
}

void RunLog::append(const JournalEntry& entry) {
  burst_.push_back(entry);
  if (entry.kind != JournalEntry::Kind::kNetworkFrame) end_burst();
}

void RunLog::end_burst() {
  if (burst_.empty()) return;
  database_->transaction([&] {
    for (const JournalEntry& entry : std::exchange(burst_, {})) {
      database_->insert(
          "INSERT INTO inputs (run_id, instruction, time, kind, data) VALUES (?, ?, ?, ?, ?)",
          {integer(id_), integer(entry.position), integer(entry.time.count()), integer(entry.kind),
           std::as_bytes(std::span(entry.bytes))});
    }
  });
}

void RunLog::add_digests(const StateDigests& digests) {
  database_->transaction([&] {
    for (const auto& [component, digest] : digests.by_component) {
      database_->run(
          "INSERT INTO digests (run_id, instruction, at_end, component, digest)"
          " VALUES (?, ?, ?, ?, ?)",
          {integer(id_), integer(digests.instruction), integer(digests.at_end), component, digest});
    }
  });
}

void RunLog::add_replaced_blocks(const std::filesystem::path& image, std::uint64_t offset,
                                 ByteView blocks) {
  for (std::size_t at = 0; at < blocks.size(); at += kMostReplacedBytes) {
    const Bytes frame =
        compress(blocks.subspan(at, std::min(kMostReplacedBytes, blocks.size() - at)));
    database_->insert(
        "INSERT INTO replaced_blocks (run_id, image, position, data) VALUES (?, ?, ?, ?)",
        {integer(id_), text_bytes(image.native()), integer(offset + at), frame});
  }
}

void RunLog::set_reached(cpu::Steps instruction) {
  database_->run("UPDATE runs SET reached = ? WHERE id = ?", {integer(instruction), integer(id_)});
}

void RunLog::finish(const RunEnd& end) {
  database_->run(
      "UPDATE runs SET instructions = ?, state_digest = ?, exit_reason = ? WHERE id = ?",
      {integer(end.instructions), or_null(end.state_digest), end.exit_reason, integer(id_)});
}

}  // namespace emulator::store
