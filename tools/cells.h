// Rows of the log's tables, as JSON and CSV.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tools {

struct Cell {
  std::string_view column;
  std::string value;  // empty for NULL
  bool is_number = false;
};

using Cells = std::vector<Cell>;

Cell number_cell(std::string_view column, auto value) {
  return {column, std::to_string(static_cast<std::int64_t>(value)), true};
}

// Each is one line, without its end.
std::string json_object(const Cells& row);
std::string csv_heading(const Cells& row);
std::string csv_line(const Cells& row);

}  // namespace tools
