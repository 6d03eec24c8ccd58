// The tables that policies declare. They lie beside those of the format, as own_NAME.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cpu-model/clock.h"
#include "emulator/store/records.h"

namespace emulator::store {

class Database;

struct OwnRow {
  using Cell = std::variant<std::monostate, std::int64_t, std::string>;

  cpu::Steps instruction = 0;
  std::int64_t cpu = 0;
  std::optional<std::int64_t> pid = std::nullopt;
  std::string process = {};
  std::span<const Cell> cells = {};
};

// Lives no longer than its RunLog.
class OwnTable {
 public:
  // Creates the table, or gives it the columns that it lacks: a policy may have been edited.
  OwnTable(Database& database, RunId run, const std::string& name,
           const std::vector<std::string>& columns);

  const std::string& name() const { return name_; }
  void add(const OwnRow& row);

 private:
  Database& database_;
  RunId run_;
  std::string name_;
  std::string insertion_;
};

}  // namespace emulator::store
