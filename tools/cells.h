// Rows of the log's tables, as JSON and CSV.
#pragma once

#include <cstdint>
#include <span>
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

std::string json_of(std::span<const Cells> rows);
std::string csv_of(const Cells& heading, std::span<const Cells> rows);

}  // namespace tools
