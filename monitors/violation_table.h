// Turns reports into rows, and folds repeats into counts so that a guest cannot fill the disk.
// A flood from a few instructions leaves room for the rest, and one rule's never affects another.
//
// Reports share a row if they agree on policy, rule, instruction address, process and page. An
// instruction that has used up its rows gets one more for all its further reports, and so does a
// rule. Every report is counted in exactly one row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "monitors/hardware.h"
#include "monitors/violation.h"
#include "sva/policy.h"

namespace monitors {

// At most `limit` bytes of `text` and then "...", with all but printable ASCII written as \xNN.
std::string printable(std::string_view text, std::size_t limit);

class ViolationTable {
 public:
  static constexpr std::size_t kRowsPerInstruction = 16;
  static constexpr std::size_t kRowsPerRule = 1000;

  ViolationTable(const Hardware& hardware, Sink& sink) : hardware_(hardware), sink_(sink) {}

  // Blames the instruction and the process that are running, unless the report has an origin.
  void add(std::string_view policy, const sva::Violation& report, Action action,
           const sva::Guest& guest);
  // Gives the sink the counts that it has not heard.
  void flush();
  std::uint64_t total() const { return total_; }

 private:
  struct Row {
    Sink::RowId id = 0;
    std::uint64_t count = 0;
    std::uint64_t count_told = 0;
  };
  // Process and page.
  using Victim = std::pair<std::optional<std::int64_t>, std::uint64_t>;
  struct InstructionRows {
    std::map<Victim, Row> rows;
    Row rest;
  };
  struct RuleRows {
    std::map<cpu::Virtual, InstructionRows> instructions;
    std::size_t row_count = 0;
    Row rest;
  };
  struct Choice {
    Row& row;
    std::string_view note;  // for the detail of a row that stands for unlike reports
  };

  static Choice choose_row(RuleRows& rule, cpu::Virtual rip, const Victim& victim);
  void tell_count(Row& row);

  const Hardware& hardware_;
  Sink& sink_;
  std::map<std::pair<std::string, std::string>, RuleRows> rules_;
  std::uint64_t total_ = 0;
};

}  // namespace monitors
