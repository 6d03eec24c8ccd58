#include "tools/violation_listing.h"

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "tools/text.h"

namespace tools {
namespace {

using emulator::store::LoggedViolation;

template <typename Space>
std::string hex(std::optional<cpu::Address<Space>> address) {
  return address ? fmt::format("{:#x}", address->value()) : "";
}

}  // namespace

Cells cells_of(const LoggedViolation& row) {
  const emulator::store::Violation& violation = row.violation;
  return {number_cell("id", row.id),
          number_cell("run_id", row.run),
          number_cell("instruction", violation.instruction),
          number_cell("cpu", violation.cpu),
          {"policy", violation.policy},
          {"rule", violation.rule},
          {"action", std::string(name_of(violation.action))},
          number_cell("count", violation.count),
          {"rip", hex(std::optional(violation.rip))},
          {"symbol", violation.symbol},
          violation.pid ? number_cell("pid", *violation.pid) : Cell{"pid", ""},
          {"process", violation.process},
          {"address", hex(violation.address)},
          {"physical", hex(violation.physical)},
          {"detail", violation.detail}};
}

std::string as_line(const LoggedViolation& row) {
  const emulator::store::Violation& violation = row.violation;
  std::string line =
      fmt::format("violation {}: {} {} {} at {}", static_cast<std::int64_t>(row.id),
                  violation.policy, violation.rule, name_of(violation.action),
                  violation.symbol.empty() ? hex(std::optional(violation.rip)) : violation.symbol);
  if (!violation.process.empty()) line += " in " + violation.process;
  if (violation.pid) line += fmt::format(" (pid {})", *violation.pid);
  if (violation.count > 1) line += ", " + counted(violation.count, "time");
  if (!violation.detail.empty()) line += ": " + violation.detail;
  return for_terminal(line);
}

std::string as_record(const LoggedViolation& row) {
  std::string record;
  for (const Cell& cell : cells_of(row)) {
    record += fmt::format("{:>15} = {}\n", cell.column,
                          cell.value.empty() ? "NULL" : for_terminal(cell.value));
  }
  return record;
}

}  // namespace tools
