#include "tools/debugger/report_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "tools/debugger/explanation.h"
#include "tools/debugger/report_style.h"
#include "tools/run/summary.h"
#include "tools/text.h"

namespace tools::debugger {
namespace {

using emulator::store::LoggedViolation;
using emulator::store::Violation;
using Rows = std::vector<const LoggedViolation*>;

constexpr std::size_t kMostRowsInGroup = 100;
// A lane of the timeline has at most one mark in each of this many places.
constexpr unsigned kPlaces = 500;

std::int64_t number(auto id) {
  return static_cast<std::int64_t>(id);
}

std::uint64_t total(const Rows& rows) {
  std::uint64_t count = 0;
  for (const LoggedViolation* row : rows) count += row->violation.count;
  return count;
}

// In the order of their first rows.
std::vector<std::pair<std::string, Rows>> grouped(const Rows& rows,
                                                  std::string (*key)(const Violation&)) {
  std::vector<std::pair<std::string, Rows>> groups;
  std::map<std::string, std::size_t> places;
  for (const LoggedViolation* row : rows) {
    const auto [place, is_new] = places.try_emplace(key(row->violation), groups.size());
    if (is_new) groups.emplace_back(place->first, Rows());
    groups[place->second].second.push_back(row);
  }
  return groups;
}

std::string rule_of(const Violation& violation) {
  return violation.policy + " / " + violation.rule;
}

std::string process_of(const Violation& violation) {
  return violation.process.empty() ? "an unknown process" : violation.process;
}

Rows rows_of(const RunReport& report) {
  Rows rows;
  for (const LoggedViolation& row : report.violations) rows.push_back(&row);
  return rows;
}

cpu::Steps length_of(const RunReport& report) {
  cpu::Steps length = report.run.end ? report.run.end->instructions : report.run.reached;
  for (const LoggedViolation& row : report.violations) {
    length = std::max(length, row.violation.instruction);
  }
  return length;
}

std::string ending_of(const RunReport& report) {
  return report.run.end ? for_html(report.run.end->exit_reason) : "running or killed";
}

std::string overview(std::span<const RunReport> runs) {
  std::string html =
      R"(<section class="runs"><table><tr><th>Run<th>Started<th>Policies<th>Ended by)"
      R"(<th class="number">Instructions<th class="number">Violations</tr>)"
      "\n";
  for (const RunReport& report : runs) {
    html += fmt::format(R"(<tr><td><a href="#run{0}">Run {0}</a><td>{1}<td>{2}<td>{3})"
                        R"(<td class="number">{4}<td class="number {5}">{6}</tr>)"
                        "\n",
                        number(report.run.id), for_html(report.run.started),
                        for_html(report.run.start.policies), ending_of(report),
                        with_commas(length_of(report)), report.violations.empty() ? "" : "denied",
                        with_commas(total(rows_of(report))));
  }
  return html + "</table></section>\n";
}

class TimelineChart {
 public:
  explicit TimelineChart(const RunReport& report)
      : first_(first_shown(report)), length_(length_of(report)) {
    for (const auto& [policy, position] : report.armed) {
      add_lane(policy + " armed",
               fmt::format(R"(<span class="armed" style="{}" title="from instruction {}"></span>)",
                           left(position), with_commas(position)));
    }
    std::string marks;
    for (const cpu::Steps position : report.inputs) {
      if (claim(position)) {
        marks += fmt::format(R"(<span class="input" style="{}"></span>)", left(position));
      }
    }
    if (!marks.empty()) add_lane("input from the host", marks);
    for (const auto& [rule, rows] : grouped(rows_of(report), rule_of)) {
      add_lane(rule, marks_of(rows));
    }
  }

  std::string html() const {
    if (lanes_.empty()) return "";
    return fmt::format(R"(<div class="timeline">{}<span class="soft">instruction</span>)"
                       R"(<div class="axis"><span>{}</span><span>{}</span></div></div>)"
                       "\n",
                       lanes_, with_commas(first_), with_commas(length_));
  }

 private:
  // A boot is long and uneventful, so the chart begins a little before the first event.
  static cpu::Steps first_shown(const RunReport& report) {
    constexpr cpu::Steps kMarginsInChart = 20;
    cpu::Steps first = length_of(report);
    for (const cpu::Steps position : report.inputs) first = std::min(first, position);
    for (const auto& row : report.violations) first = std::min(first, row.violation.instruction);
    const cpu::Steps margin = (length_of(report) - first) / kMarginsInChart;
    return margin == 0 ? 0 : first - std::min(first, margin);
  }
  double fraction(cpu::Steps position) const {
    return static_cast<double>(std::clamp(position, first_, length_) - first_) /
           std::max(static_cast<double>(length_ - first_), 1.0);
  }
  std::string left(cpu::Steps position) const {
    return fmt::format("left:{:.2f}%", 100 * fraction(position));
  }
  bool claim(cpu::Steps position) {
    return taken_.insert(static_cast<unsigned>(kPlaces * fraction(position))).second;
  }

  std::string marks_of(const Rows& rows) {
    std::string marks;
    for (const LoggedViolation* row : rows) {
      const Violation& violation = row->violation;
      if (!claim(violation.instruction)) continue;
      marks += fmt::format(
          R"(<a class="mark {0}" style="{1}" href="#v{2}" title="violation {2}, at instruction {3}"></a>)",
          name_of(violation.action), left(violation.instruction), number(row->id),
          with_commas(violation.instruction));
    }
    return marks;
  }

  void add_lane(const std::string& label, const std::string& contents) {
    lanes_ +=
        fmt::format("<span>{}</span><div class=\"lane\">{}</div>\n", for_html(label), contents);
    taken_.clear();
  }

  cpu::Steps first_;
  cpu::Steps length_;
  std::set<unsigned> taken_;
  std::string lanes_;
};

std::string violation_entry(const std::string& log, const RunReport& report,
                            const LoggedViolation& row) {
  const Violation& violation = row.violation;
  const auto explanation = report.explanations.find(row.id);
  const bool explained = explanation != report.explanations.end();
  const std::string body =
      explained ? as_html(explanation->second)
                : fmt::format("<p>For its explanation: <code>sva-emu explain {} {}</code></p>",
                              for_html(for_shell(log)), number(row.id));
  const std::string place =
      violation.symbol.empty() ? fmt::format("{:#x}", violation.rip.value()) : violation.symbol;
  std::vector<std::string> facts = {"instruction " + with_commas(violation.instruction)};
  if (violation.pid) facts.insert(facts.begin(), fmt::format("pid {}", *violation.pid));
  if (violation.count > 1) facts.insert(facts.begin(), counted(violation.count, "time"));
  return fmt::format(
      R"(<details{1}><summary><b>#{0}</b><span class="{2}">{2}</span><code>{3}</code>)"
      R"(<span class="soft">{4}</span><span class="detail">{5}</span></summary>)"
      "\n<div class=\"explanation\" id=\"v{0}\">{6}</div></details>\n",
      number(row.id), report.violations.size() == 1 ? " open" : "", name_of(violation.action),
      for_html(place), join(facts, " &middot; "), for_html(violation.detail), body);
}

std::string violation_groups(const std::string& log, const RunReport& report) {
  std::string html;
  for (const auto& [rule, of_rule] : grouped(rows_of(report), rule_of)) {
    html += fmt::format("<h3>{} <span>&middot; {}</span></h3>\n<p>{}</p>\n", for_html(rule),
                        counted(total(of_rule), "violation"),
                        for_html(rule_sentence(of_rule.front()->violation)));
    for (const auto& [process, rows] : grouped(of_rule, process_of)) {
      html += fmt::format("<h4><span>in</span> {} <span>&middot; {}</span></h4>\n",
                          for_html(process), counted(total(rows), "violation"));
      std::size_t left_out = 0;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (i < kMostRowsInGroup || report.explanations.contains(rows[i]->id)) {
          html += violation_entry(log, report, *rows[i]);
        } else {
          ++left_out;
        }
      }
      if (left_out > 0) {
        html += fmt::format("<p class=\"soft\">{}, which <code>sva-emu log</code> lists.</p>\n",
                            counted(left_out, "more row"));
      }
    }
  }
  return html;
}

std::string note(const std::string& text) {
  return "<p class=\"note\">" + for_html(text) + "</p>\n";
}

std::string run_section(const std::string& log, const RunReport& report) {
  std::string html = fmt::format(
      "<section id=\"run{0}\"><h2>Run {0}</h2>\n<p><code class=\"soft\">{1}</code></p>\n",
      number(report.run.id), for_html(report.run.start.command));
  for (const emulator::store::Unarmed& unarmed : report.unarmed) {
    html += note(fmt::format("{}{} could not arm: {}.", unarmed.policy,
                             unarmed.rule.empty() ? "" : " / " + unarmed.rule, unarmed.reason));
  }
  for (const emulator::store::Relaxation& relaxation : report.relaxations) {
    html += note(fmt::format("The {}.", tools::describe(relaxation)));
  }
  if (!report.why_not_replayed.empty()) {
    html += note(fmt::format("The run could not be replayed: {}.", report.why_not_replayed));
  }
  html += TimelineChart(report).html();
  if (report.violations.empty()) {
    html += report.armed.empty() ? "<p>No policy was armed, so nothing was checked.</p>\n"
                                 : "<p class=\"good\">No violations.</p>\n";
  }
  return html + violation_groups(log, report) + "</section>\n";
}

}  // namespace

std::string report_page(const std::string& log, std::span<const RunReport> runs) {
  std::uint64_t violations = 0;
  std::string sections;
  std::vector<RunsHeatMaps> heat_maps;
  for (const RunReport& report : runs) {
    violations += total(rows_of(report));
    sections += run_section(log, report);
    heat_maps.push_back({number(report.run.id), report.run.start.policies, report.heat_maps});
  }
  std::ranges::sort(heat_maps, {}, &RunsHeatMaps::run);
  sections.insert(0, heat_map_section(heat_maps));
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>sva-emu report: {0}</title>
<style>{1}</style></head><body>
<h1>sva-emu report</h1>
<p class="soft">{2} in {3} of <code>{0}</code></p>
{4}{5}</body></html>
)",
                     for_html(log), kReportStyle, counted(violations, "violation"),
                     counted(runs.size(), "run"), overview(runs), sections);
}

}  // namespace tools::debugger
