#include "monitors/own_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "monitors/violation_table.h"
#include "sva/text.h"

namespace monitors {
namespace {

constexpr std::size_t kLongestName = 64;
constexpr std::size_t kMostColumns = 32;
constexpr std::size_t kLongestText = 1024;
constexpr std::array<std::string_view, 6> kGivenColumns = {"id",  "run_id", "instruction",
                                                           "cpu", "pid",    "process"};

void require_name(const std::string& name) {
  if (name.empty() || name.size() > kLongestName ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    throw sva::CannotArm(
        fmt::format("'{}' cannot name a table or column: use up to {} of a-z, 0-9 and _",
                    printable(name, kLongestName), kLongestName));
  }
}

}  // namespace

OwnTable::OwnTable(TableShape shape, const Hardware& hardware, const sva::Guest& guest,
                   Writer writer)
    : shape_(std::move(shape)), hardware_(hardware), guest_(guest), writer_(std::move(writer)) {
  require_name(shape_.name);
  if (shape_.columns.size() > kMostColumns) {
    throw sva::CannotArm(
        fmt::format("the table {} has more than {} columns", shape_.name, kMostColumns));
  }
  for (const std::string& column : shape_.columns) {
    require_name(column);
    if (std::ranges::count(kGivenColumns, column) + std::ranges::count(shape_.columns, column) >
        1) {
      throw sva::CannotArm(
          fmt::format("the table {} already has a column {}", shape_.name, column));
    }
  }
}

void OwnTable::add(std::initializer_list<sva::Cell> row) {
  if (row.size() != shape_.columns.size()) {
    throw std::invalid_argument(
        fmt::format("the policy {} gave its table {} a row of {} cells, in place of {}",
                    shape_.policy, shape_.name, row.size(), shape_.columns.size()));
  }
  const std::optional<sva::Process> process = guest_.current_process();
  TableRow logged = {.instruction = hardware_.position(),
                     .cpu = hardware_.running(),
                     .pid = process ? std::optional(process->pid) : std::nullopt,
                     .process = process ? printable(process->name, kLongestName) : "",
                     .cells = {}};
  for (const sva::Cell& cell : row) {
    auto& value = logged.cells.emplace_back();
    if (const auto* number = std::get_if<std::int64_t>(&cell.value())) {
      value = *number;
    } else if (const auto* address = std::get_if<sva::Virtual>(&cell.value())) {
      value = sva::in_hex(address->value());
    } else if (const auto* text = std::get_if<std::string>(&cell.value())) {
      value = printable(*text, kLongestText);
    }
  }
  writer_(shape_, logged);
}

}  // namespace monitors
