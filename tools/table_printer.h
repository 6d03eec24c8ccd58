// One table on stdout, whose rows may come from many logs. Nothing is printed before the first row
// or `finish`, and rows are not kept.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tools/cells.h"

namespace tools {

class TablePrinter {
 public:
  enum class Form : std::uint8_t { kLines, kJson, kCsv };

  // `columns` is any row. With `names_logs`, each row begins with the log that it is from.
  TablePrinter(Form form, const Cells& columns, bool names_logs);

  void begin_log(std::string name) { log_ = std::move(name); }
  // The same row in both shapes. `line` has no end, and is safe for a terminal.
  void add(const Cells& row, std::string_view line);
  // Only for people: JSON and CSV go without.
  void add_heading(std::string_view line);
  void finish();

  std::uint64_t rows() const { return rows_; }

 private:
  Cells named(Cells row) const;
  void write(std::string_view text);

  Form form_;
  bool names_logs_;
  std::string log_;
  std::string pending_;
  std::uint64_t rows_ = 0;
};

}  // namespace tools
