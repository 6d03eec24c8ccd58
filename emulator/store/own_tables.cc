#include "emulator/store/own_tables.h"

#include <fmt/core.h>

#include <set>

#include "emulator/store/database.h"

namespace emulator::store {
namespace {

std::string identifier(const std::string& name) {
  std::string text = "\"";
  for (const char letter : name) text.append(letter == '"' ? 2 : 1, letter);
  return text + '"';
}

Parameter parameter_of(const OwnRow::Cell& cell) {
  if (const auto* number = std::get_if<std::int64_t>(&cell)) return *number;
  if (const auto* text = std::get_if<std::string>(&cell)) return *text;
  return nullptr;
}

}  // namespace

OwnTable::OwnTable(Database& database, RunId run, const std::string& name,
                   const std::vector<std::string>& columns)
    : database_(database), run_(run), name_("own_" + name) {
  std::string names = "run_id, instruction, cpu, pid, process";
  std::string places = "?, ?, ?, ?, ?";
  database.transaction([&] {
    database.run_script(fmt::format(
        "CREATE TABLE IF NOT EXISTS {} (id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES"
        " runs, instruction INTEGER NOT NULL, cpu INTEGER NOT NULL, pid INTEGER, process TEXT)",
        identifier(name_)));
    std::set<std::string> present;
    database.run("SELECT name FROM pragma_table_info(?)", {name_},
                 [&](const Row& row) { present.insert(row.text(0)); });
    for (const std::string& column : columns) {
      if (!present.contains(column)) {
        database.run_script(
            fmt::format("ALTER TABLE {} ADD {}", identifier(name_), identifier(column)));
      }
      names += ", " + identifier(column);
      places += ", ?";
    }
  });
  insertion_ = fmt::format("INSERT INTO {} ({}) VALUES ({})", identifier(name_), names, places);
}

void OwnTable::add(const OwnRow& row) {
  std::vector<Parameter> values = {static_cast<std::int64_t>(run_),
                                   static_cast<std::int64_t>(row.instruction), row.cpu,
                                   row.pid ? Parameter(*row.pid) : nullptr,
                                   row.process.empty() ? nullptr : Parameter(row.process)};
  for (const OwnRow::Cell& cell : row.cells) values.push_back(parameter_of(cell));
  database_.insert(insertion_, values);
}

}  // namespace emulator::store
