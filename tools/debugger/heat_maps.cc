#include "tools/debugger/heat_maps.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "tools/cases/transcript.h"
#include "tools/debugger/document.h"
#include "tools/text.h"

namespace tools::debugger {
namespace {

constexpr std::string_view kHeading = "heat map: ";
constexpr std::size_t kMostMaps = 32;
constexpr std::size_t kLongestSide = 32;
constexpr std::size_t kLongestTitle = 80;

// Empty if the line is not a row.
std::vector<std::uint32_t> row_in(std::string_view line) {
  std::vector<std::uint32_t> row;
  if (!line.starts_with('|')) return {};
  for (line = trim(line.substr(1)); !line.empty();) {
    const auto [rest, error] = std::from_chars(line.begin(), line.end(), row.emplace_back());
    if (error != std::errc() || row.size() > kLongestSide) return {};
    line = trim({rest, line.end()});
  }
  return row;
}

std::string figure(const RunsHeatMaps& run, const HeatMap& map) {
  std::uint32_t highest = 1;
  for (const auto& row : map.rows) highest = std::max(highest, std::ranges::max(row));
  std::string cells;
  for (const auto& row : map.rows) {
    cells += "<tr>";
    for (const std::uint32_t count : row) {
      cells += fmt::format(R"(<td style="--heat:{:.0f}%">{})", 100.0 * count / highest, count);
    }
    cells += "</tr>\n";
  }
  return fmt::format(R"(<figure><table>{0}</table><figcaption><a href="#run{1}">Run {1}</a> )"
                     R"(<span class="soft">{2}</span></figcaption></figure>)"
                     "\n",
                     cells, run.run, for_html(run.policies));
}

}  // namespace

std::vector<HeatMap> heat_maps_in(std::string_view console) {
  std::vector<HeatMap> maps;
  const std::vector<std::string> lines = split(plain_text(console), '\n');
  for (auto line = lines.begin(); line != lines.end() && maps.size() < kMostMaps;) {
    const std::string& heading = *line++;
    if (!heading.starts_with(kHeading)) continue;
    HeatMap map = {.title = heading.substr(kHeading.size(), kLongestTitle), .rows = {}};
    for (; line != lines.end() && line->starts_with('|'); ++line) map.rows.push_back(row_in(*line));
    const auto fits = [&](const auto& row) {
      return !row.empty() && row.size() == map.rows.front().size();
    };
    if (!map.rows.empty() && map.rows.size() <= kLongestSide &&
        std::ranges::all_of(map.rows, fits)) {
      maps.push_back(std::move(map));
    }
  }
  return maps;
}

std::string heat_map_section(std::span<const RunsHeatMaps> runs) {
  struct Group {
    std::string title;
    std::string figures;
  };
  std::vector<Group> groups;
  for (const RunsHeatMaps& run : runs) {
    for (const HeatMap& map : run.maps) {
      const auto found = std::ranges::find(groups, map.title, &Group::title);
      (found != groups.end() ? *found : groups.emplace_back(map.title)).figures += figure(run, map);
    }
  }
  if (groups.empty()) return "";
  std::string html =
      "<section><h2>Side channels</h2>\n<p class=\"soft\">As counted in the guest. Rows are what "
      "was secret, and columns what the kernel made of it. A channel is closed when all rows are "
      "alike.</p>\n";
  for (const auto& [title, figures] : groups) {
    html += fmt::format("<h3>{}</h3>\n<div class=\"heat\">{}</div>\n", for_html(title), figures);
  }
  return html + "</section>\n";
}

}  // namespace tools::debugger
