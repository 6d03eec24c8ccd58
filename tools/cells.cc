#include "tools/cells.h"

#include <fmt/core.h>

#include "tools/text.h"

namespace tools {

std::string json_object(const Cells& row) {
  std::vector<std::string> members;
  for (const Cell& cell : row) {
    const std::string value = cell.is_number ? cell.value : for_json(cell.value);
    members.push_back(fmt::format("\"{}\": {}", cell.column, cell.value.empty() ? "null" : value));
  }
  return "{" + join(members, ", ") + "}";
}

std::string csv_heading(const Cells& row) {
  std::vector<std::string> fields;
  for (const Cell& cell : row) fields.emplace_back(cell.column);
  return join(fields, ",");
}

std::string csv_line(const Cells& row) {
  std::vector<std::string> fields;
  for (const Cell& cell : row) fields.push_back(cell.is_number ? cell.value : for_csv(cell.value));
  return join(fields, ",");
}

}  // namespace tools
