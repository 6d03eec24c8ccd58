#include "tools/debugger/document.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/text.h"

namespace tools::debugger {
namespace {

constexpr std::size_t kLineWidth = 98;
// A longer cell pushes its own row to the right, and no other.
constexpr std::size_t kWidestColumn = 64;

std::string wrapped(const std::string& text) {
  std::string lines;
  std::size_t width = 0;
  for (const std::string& word : split(for_terminal(text), ' ')) {
    if (width > 0 && width + 1 + word.size() > kLineWidth) {
      lines += '\n';
      width = 0;
    }
    lines += (width == 0 ? "  " : " ") + word;
    width += 1 + word.size();
  }
  return lines + '\n';
}

std::string aligned(std::vector<Row> rows) {
  std::vector<std::size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.cells.size()));
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      row.cells[i] = for_terminal(row.cells[i]);
      widths[i] = std::clamp(row.cells[i].size(), widths[i], kWidestColumn);
    }
  }
  std::string lines;
  for (const Row& row : rows) {
    std::string line = row.marked ? "> " : "  ";
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      if (widths[i] > 0) line += fmt::format("{:<{}}  ", row.cells[i], widths[i]);
    }
    lines += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return lines;
}

}  // namespace

std::string for_html(std::string_view text) {
  return for_xml(for_terminal(text));
}

std::string as_text(const Document& document) {
  std::string text;
  for (const Section& section : document) {
    if (!text.empty()) text += '\n';
    if (!section.heading.empty()) text += for_terminal(section.heading) + '\n';
    if (!section.text.empty()) text += wrapped(section.text);
    text += aligned(section.rows);
  }
  return text;
}

std::string as_html(const Document& document) {
  std::string html;
  for (const Section& section : document) {
    if (!section.heading.empty()) html += "<h5>" + for_html(section.heading) + "</h5>\n";
    if (!section.text.empty()) html += "<p>" + for_html(section.text) + "</p>\n";
    if (section.rows.empty()) continue;
    html += "<div class=\"listing\"><table>\n";
    for (const Row& row : section.rows) {
      html += row.marked ? "<tr class=\"marked\">" : "<tr>";
      for (const std::string& cell : row.cells) html += "<td>" + for_html(cell) + "</td>";
      html += "</tr>\n";
    }
    html += "</table></div>\n";
  }
  return html;
}

}  // namespace tools::debugger
