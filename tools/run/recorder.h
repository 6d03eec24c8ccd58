// Takes what the monitor finds to the log, and then to stderr: never the other way round, so that
// all that was printed survives a kill.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "emulator/store/run_log.h"
#include "monitors/violation.h"
#include "tools/run/settings.h"

namespace tools {

class Recorder final : public monitors::Sink {
 public:
  explicit Recorder(emulator::store::RunLog& log) : log_(log) {}

  void armed(std::string_view policy, cpu::Steps instruction) override;
  RowId violation(const monitors::Violation& violation) override;
  void recount(RowId row, std::uint64_t count) override;
  void protects(const monitors::ProtectedProcess& process) override;
  void occurred(std::string_view policy, std::string_view rule) override;
  void measured(const monitors::Measurement& measurement) override;
  void has_table(const monitors::TableShape& table) override { open(table); }
  void has_row(const monitors::TableShape& table, const monitors::TableRow& row) override;

  // Lines for the summary: of the files that were measured, and of the policies' own tables.
  void say_measurements() const;
  void say_tables() const;

  void on_violation(ViolationCallback callback) { callbacks_.push_back(std::move(callback)); }
  void before_saying(std::function<void()> callback) { before_saying_ = std::move(callback); }

 private:
  struct OpenTable {
    emulator::store::OwnTable table;
    std::uint64_t rows = 0;
    std::uint64_t rows_logged = 0;
    std::uint64_t bytes = 0;
  };

  OpenTable& open(const monitors::TableShape& table);

  emulator::store::RunLog& log_;
  std::list<ViolationCallback> callbacks_;
  std::function<void()> before_saying_;
  std::uint64_t measurements_ = 0;
  std::string aggregate_;
  // By name and columns.
  std::map<std::pair<std::string, std::vector<std::string>>, OpenTable> tables_;
};

}  // namespace tools
