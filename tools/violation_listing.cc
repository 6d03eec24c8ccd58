#include "tools/violation_listing.h"

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/text.h"

namespace tools {
namespace {

using emulator::store::LoggedViolation;

struct Cell {
  std::string_view column;
  std::string value;  // empty for NULL
  bool is_number = false;
};

template <typename Space>
std::string hex(std::optional<cpu::Address<Space>> address) {
  return address ? fmt::format("{:#x}", address->value()) : "";
}

std::vector<Cell> cells_of(const LoggedViolation& row) {
  const emulator::store::Violation& violation = row.violation;
  const auto number = [](std::string_view column, auto value) {
    return Cell{column, std::to_string(static_cast<std::int64_t>(value)), true};
  };
  return {number("id", row.id),
          number("run_id", row.run),
          number("instruction", violation.instruction),
          number("cpu", violation.cpu),
          {"policy", violation.policy},
          {"rule", violation.rule},
          {"action", std::string(name_of(violation.action))},
          number("count", violation.count),
          {"rip", hex(std::optional(violation.rip))},
          {"symbol", violation.symbol},
          violation.pid ? number("pid", *violation.pid) : Cell{"pid", ""},
          {"process", violation.process},
          {"address", hex(violation.address)},
          {"physical", hex(violation.physical)},
          {"detail", violation.detail}};
}

}  // namespace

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

std::string as_json(std::span<const LoggedViolation> rows) {
  if (rows.empty()) return "[]\n";
  std::vector<std::string> objects;
  for (const LoggedViolation& row : rows) {
    std::vector<std::string> members;
    for (const Cell& cell : cells_of(row)) {
      const std::string value = cell.is_number ? cell.value : for_json(cell.value);
      members.push_back(
          fmt::format("\"{}\": {}", cell.column, cell.value.empty() ? "null" : value));
    }
    objects.push_back("  {" + join(members, ", ") + "}");
  }
  return "[\n" + join(objects, ",\n") + "\n]\n";
}

std::string as_csv(std::span<const LoggedViolation> rows) {
  std::vector<std::string> fields;
  for (const Cell& cell : cells_of({})) fields.emplace_back(cell.column);
  std::string csv = join(fields, ",") + "\n";
  for (const LoggedViolation& row : rows) {
    fields.clear();
    for (const Cell& cell : cells_of(row)) {
      fields.push_back(cell.is_number ? cell.value : for_csv(cell.value));
    }
    csv += join(fields, ",") + "\n";
  }
  return csv;
}

}  // namespace tools
