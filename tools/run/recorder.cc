#include "tools/run/recorder.h"

#include <fmt/core.h>

#include "tools/integrity/allowlist.h"
#include "tools/integrity/ima_list.h"
#include "tools/output.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {

namespace store = emulator::store;

// Or else a guest could fill the disk.
constexpr std::uint64_t kMostMeasurements = 1'000'000;
constexpr std::uint64_t kMostOwnRows = 1'000'000;
constexpr std::uint64_t kMostOwnText = std::uint64_t{256} << 20;

void Recorder::armed(std::string_view policy, cpu::Steps instruction) {
  log_.add_armed(policy, instruction);
}

Recorder::RowId Recorder::violation(const monitors::Violation& violation) {
  const bool denied = violation.action == monitors::Action::kDenied;
  const store::Violation row = {.instruction = violation.instruction,
                                .cpu = violation.cpu,
                                .policy = violation.policy,
                                .rule = violation.rule,
                                .action = denied ? store::Action::kDenied : store::Action::kAudited,
                                .rip = violation.rip,
                                .symbol = violation.symbol,
                                .pid = violation.pid,
                                .process = violation.process,
                                .address = violation.address,
                                .physical = violation.physical,
                                .detail = violation.detail};
  const store::ViolationId id = log_.add_violation(row);
  if (before_saying_) before_saying_();
  start_line();
  say(as_line({.id = id, .run = log_.id(), .violation = row}));
  return static_cast<RowId>(id);
}

void Recorder::recount(RowId row, std::uint64_t count) {
  log_.set_count(store::ViolationId{row}, count);
}

void Recorder::protects(const monitors::ProtectedProcess& protected_process) {
  const auto& [instruction, pid, process, path, cause] = protected_process;
  log_.add_protected({instruction, pid, process, path, cause});
}

void Recorder::occurred(std::string_view policy, std::string_view rule) {
  for (const ViolationCallback& callback : callbacks_) callback(policy, rule);
}

void Recorder::measured(const monitors::Measurement& measurement) {
  store::Measurement row = {.instruction = measurement.instruction,
                            .pid = measurement.pid,
                            .process = measurement.process,
                            .path = measurement.path,
                            .algorithm = measurement.algorithm,
                            .digest = in_hex(measurement.digest),
                            .verdict = measurement.verdict,
                            .purpose = std::string(measurement.purpose)};
  row.aggregate = aggregate_ = aggregate_after(aggregate_, row);
  if (++measurements_ <= kMostMeasurements) log_.add_measurement(row);
}

Recorder::OpenTable& Recorder::open(const monitors::TableShape& table) {
  const std::pair key(table.name, table.columns);
  if (const auto known = tables_.find(key); known != tables_.end()) return known->second;
  return tables_.emplace(key, OpenTable{log_.own_table(table.name, table.columns)}).first->second;
}

void Recorder::has_row(const monitors::TableShape& table, const monitors::TableRow& row) {
  OpenTable& own = open(table);
  for (const auto& cell : row.cells) {
    if (const auto* text = std::get_if<std::string>(&cell)) own.bytes += text->size();
  }
  if (++own.rows > kMostOwnRows || own.bytes > kMostOwnText) return;
  own.table.add({row.instruction, row.cpu, row.pid, row.process, row.cells});
  ++own.rows_logged;
}

void Recorder::say_tables() const {
  for (const auto& [key, own] : tables_) {
    say(fmt::format("{} for the table {}", counted(own.rows, "row"), own.table.name()));
    if (own.rows_logged != own.rows) {
      say(fmt::format("warning: the log has only the first {}", with_commas(own.rows_logged)));
    }
  }
}

void Recorder::say_measurements() const {
  if (measurements_ == 0) return;
  say(fmt::format("{}, aggregate {}", counted(measurements_, "measurement"), aggregate_));
  if (measurements_ > kMostMeasurements) {
    say(fmt::format("warning: the log has only the first {}", with_commas(kMostMeasurements)));
  }
}

}  // namespace tools
