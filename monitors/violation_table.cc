#include "monitors/violation_table.h"

#include <fmt/core.h>

#include <bit>

namespace monitors {
namespace {

constexpr std::size_t kMaxNameSize = 256;
constexpr std::size_t kMaxDetailSize = 1024;

std::uint64_t page_of(const sva::Violation& report) {
  if (report.physical) {
    return report.physical->page().value();
  }
  return report.address.value_or(sva::Virtual()).page().value();
}

sva::Origin running(const Hardware& hardware, const sva::Guest& guest) {
  return {.position = hardware.position(),
          .instruction = sva::Virtual(hardware.registers(hardware.running()).rip.value()),
          .cpu = hardware.running(),
          .process = guest.current_process()};
}

}  // namespace

std::string printable(std::string_view text, std::size_t limit) {
  std::string result;
  for (const char letter : text.substr(0, limit)) {
    if (letter >= ' ' && letter <= '~' && letter != '\\') {
      result += letter;
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
    }
  }
  return text.size() > limit ? result + "..." : result;
}

void ViolationTable::add(std::string_view policy, const sva::Violation& report, Action action,
                         const sva::Guest& guest) {
  const auto [position, instruction, cpu, process] =
      report.origin ? *report.origin : running(hardware_, guest);
  const cpu::Virtual rip(instruction.value());
  const sva::Virtual blamed = report.on_behalf_of.value_or(instruction);
  const std::optional<std::int64_t> pid = process ? std::optional(process->pid) : std::nullopt;

  RuleRows& rule = rules_[{std::string(policy), std::string(report.rule)}];
  const auto [row, note] = choose_row(rule, cpu::Virtual(blamed.value()), {pid, page_of(report)});
  ++total_;
  if (++row.count > 1) {
    if (std::has_single_bit(row.count)) {
      tell_count(row);
    }
    sink_.occurred(policy, report.rule);
    return;
  }

  ++rule.row_count;
  row.count_told = 1;
  row.id = sink_.violation({
      .instruction = position,
      .cpu = cpu,
      .policy = printable(policy, kMaxNameSize),
      .rule = printable(report.rule, kMaxNameSize),
      .action = action,
      .rip = rip,
      .symbol = printable(guest.name_of(blamed), kMaxNameSize),
      .pid = pid,
      .process = process ? printable(process->name, kMaxNameSize) : "",
      .address =
          report.address ? std::optional(cpu::Virtual(report.address->value())) : std::nullopt,
      .physical =
          report.physical ? std::optional(cpu::Physical(report.physical->value())) : std::nullopt,
      .detail = printable(report.detail, kMaxDetailSize).append(note),
  });
  sink_.occurred(policy, report.rule);
}

void ViolationTable::flush() {
  for (auto& [name, rule] : rules_) {
    for (auto& [rip, instruction] : rule.instructions) {
      for (auto& [victim, row] : instruction.rows) {
        tell_count(row);
      }
      tell_count(instruction.rest);
    }
    tell_count(rule.rest);
  }
}

ViolationTable::Choice ViolationTable::choose_row(RuleRows& rule, cpu::Virtual rip,
                                                  const Victim& victim) {
  constexpr std::string_view kRestOfInstruction =
      " (this row also counts the instruction's further violations of the rule)";
  constexpr std::string_view kRestOfRule = " (this row also counts the rule's further violations)";

  if (const auto known = rule.instructions.find(rip); known != rule.instructions.end()) {
    InstructionRows& instruction = known->second;
    if (const auto same = instruction.rows.find(victim); same != instruction.rows.end()) {
      return {.row = same->second, .note = {}};
    }
    if (instruction.rest.count > 0) {
      return {.row = instruction.rest, .note = kRestOfInstruction};
    }
  }
  if (rule.row_count >= kRowsPerRule) {
    return {.row = rule.rest, .note = kRestOfRule};
  }
  InstructionRows& instruction = rule.instructions[rip];
  if (instruction.rows.size() >= kRowsPerInstruction) {
    return {.row = instruction.rest, .note = kRestOfInstruction};
  }
  return {.row = instruction.rows[victim], .note = {}};
}

void ViolationTable::tell_count(Row& row) {
  if (row.count_told != row.count) {
    sink_.recount(row.id, row.count);
    row.count_told = row.count;
  }
}

}  // namespace monitors
