#include "tools/cells.h"

#include <fmt/core.h>

#include "tools/text.h"

namespace tools {

std::string json_of(std::span<const Cells> rows) {
  if (rows.empty()) return "[]\n";
  std::vector<std::string> objects;
  for (const Cells& row : rows) {
    std::vector<std::string> members;
    for (const Cell& cell : row) {
      const std::string value = cell.is_number ? cell.value : for_json(cell.value);
      members.push_back(
          fmt::format("\"{}\": {}", cell.column, cell.value.empty() ? "null" : value));
    }
    objects.push_back("  {" + join(members, ", ") + "}");
  }
  return "[\n" + join(objects, ",\n") + "\n]\n";
}

std::string csv_of(const Cells& heading, std::span<const Cells> rows) {
  std::vector<std::string> fields;
  for (const Cell& cell : heading) fields.emplace_back(cell.column);
  std::string csv = join(fields, ",") + "\n";
  for (const Cells& row : rows) {
    fields.clear();
    for (const Cell& cell : row) {
      fields.push_back(cell.is_number ? cell.value : for_csv(cell.value));
    }
    csv += join(fields, ",") + "\n";
  }
  return csv;
}

}  // namespace tools
