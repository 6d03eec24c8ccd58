// Violations in the forms that users read. JSON and CSV have the columns of the log's table.
#pragma once

#include <span>
#include <string>

#include "emulator/store/log_reader.h"

namespace tools {

// One line, without its end.
std::string as_line(const emulator::store::LoggedViolation& row);
// One line for each column.
std::string as_record(const emulator::store::LoggedViolation& row);
std::string as_json(std::span<const emulator::store::LoggedViolation> rows);
std::string as_csv(std::span<const emulator::store::LoggedViolation> rows);

}  // namespace tools
