#include "tools/bench/suite/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/bench/statistics.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

using Row = std::vector<std::string>;
using Repeats = std::span<const std::vector<Result>>;

// A tiny workload can be over before the host has seen it begin.
constexpr Seconds kShortest = std::chrono::milliseconds(1);

std::string cell(const std::vector<double>& values, std::string_view unit) {
  return values.size() == 1 ? fmt::format("{:.2f}{}", values.front(), unit) : spread(values, unit);
}

// For each repeat: the first contender's seconds, or another's speed against it.
std::vector<double> figures(Repeats repeats, std::size_t contender, const std::string& workload,
                            Clock clock) {
  std::vector<double> values;
  for (const std::vector<Result>& results : repeats) {
    const auto seconds = [&](std::size_t index) {
      return std::max(results.at(index).times.at(workload).*clock, kShortest).count();
    };
    values.push_back(contender == 0 ? seconds(0) : seconds(0) / seconds(contender));
  }
  return values;
}

std::string memory_cell(Repeats repeats, std::size_t contender) {
  std::optional<std::uint64_t> most;
  for (const std::vector<Result>& results : repeats) {
    most = std::max(most, results.at(contender).overhead);
  }
  return most ? fmt::format("{:.0f} MB", static_cast<double>(*most) / 1e6) : "unknown";
}

Row column(const std::string& name, std::size_t contender, std::span<const std::string> workloads,
           Repeats repeats, Clock clock) {
  const std::string_view unit = contender == 0 ? " s" : "x";
  Row cells = {name};
  std::vector<double> medians;
  std::vector<std::vector<double>> by_repeat(repeats.size());
  for (const std::string& workload : workloads) {
    const std::vector<double> values = figures(repeats, contender, workload, clock);
    cells.push_back(cell(values, unit));
    medians.push_back(median(values));
    for (std::size_t i = 0; i < values.size(); ++i) by_repeat[i].push_back(values[i]);
  }
  std::vector<double> means;
  for (const std::vector<double>& values : by_repeat) means.push_back(geometric_mean(values));
  cells.push_back(cell(means, unit));
  const auto lowest = std::ranges::min_element(medians);
  cells.push_back(contender == 0
                      ? "-"
                      : fmt::format("{:.2f}x {}", *lowest, workloads[lowest - medians.begin()]));
  cells.push_back(memory_cell(repeats, contender));
  return cells;
}

}  // namespace

double geometric_mean(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return std::exp(sum / static_cast<double>(values.size()));
}

std::string speed_table(std::span<const std::string> contenders,
                        std::span<const std::string> workloads, Repeats repeats, Clock clock) {
  std::vector<Row> rows = {{"workload"}};
  for (const std::string& workload : workloads) rows.push_back({workload});
  rows.insert(rows.end(), {{"geometric mean"}, {"lowest"}, {"memory"}});
  std::string notes;
  for (std::size_t index = 0; index < contenders.size(); ++index) {
    const Row cells = column(contenders[index], index, workloads, repeats, clock);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(cells[i]);
    const auto found = differences(repeats[0][0].progress, repeats[0][index].progress);
    if (found.empty()) continue;
    notes += fmt::format("The guest's view of {}, against {}: {}\n", contenders[index],
                         contenders.front(), join(found, ", "));
  }
  return aligned(rows) + notes;
}

std::string aligned(std::span<const Row> rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      text += fmt::format("{:<{}}", row[i], widths[i] + 2);
    }
    text += row.back() + "\n";
  }
  return text;
}

}  // namespace tools::suite
