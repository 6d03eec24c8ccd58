#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "monitors/violation.h"

namespace monitors {

class RecordingSink final : public Sink {
 public:
  void armed(std::string_view policy, cpu::Steps instruction) override {
    armings.emplace_back(policy, instruction);
  }
  RowId violation(const Violation& violation) override {
    rows.push_back(violation);
    counts.push_back(1);
    return static_cast<RowId>(rows.size());
  }
  void recount(RowId row, std::uint64_t count) override {
    counts.at(static_cast<std::size_t>(row - 1)) = count;
    ++recounts;
  }

  std::vector<std::pair<std::string, cpu::Steps>> armings;
  std::vector<Violation> rows;
  std::vector<std::uint64_t> counts;
  unsigned recounts = 0;
};

}  // namespace monitors
