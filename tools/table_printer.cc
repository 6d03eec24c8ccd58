#include "tools/table_printer.h"

#include <fmt/core.h>

#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

constexpr std::size_t kMostPending = 64 << 10;

}  // namespace

TablePrinter::TablePrinter(Form form, const Cells& columns, bool names_logs)
    : form_(form), names_logs_(names_logs) {
  if (form == Form::kCsv) pending_ = csv_heading(named(columns)) + "\n";
  if (form == Form::kJson) pending_ = "[";
}

Cells TablePrinter::named(Cells row) const {
  if (names_logs_) row.insert(row.begin(), {"log", log_});
  return row;
}

void TablePrinter::add(const Cells& row, std::string_view line) {
  if (form_ == Form::kJson) write((rows_ == 0 ? "\n  " : ",\n  ") + json_object(named(row)));
  if (form_ == Form::kCsv) write(csv_line(named(row)) + "\n");
  add_heading(line);
  ++rows_;
}

void TablePrinter::add_heading(std::string_view line) {
  if (form_ != Form::kLines) return;
  write(fmt::format("{}{}\n", names_logs_ ? for_terminal(log_) + ": " : "", line));
}

void TablePrinter::finish() {
  if (form_ == Form::kJson) pending_ += rows_ == 0 ? "]\n" : "\n]\n";
  print(std::exchange(pending_, {}));
}

void TablePrinter::write(std::string_view text) {
  pending_ += text;
  if (pending_.size() > kMostPending) print(std::exchange(pending_, {}));
}

}  // namespace tools
