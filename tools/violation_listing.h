// Violations in the forms that users read.
#pragma once

#include <string>

#include "emulator/store/log_reader.h"
#include "tools/cells.h"

namespace tools {

// One line, without its end.
std::string as_line(const emulator::store::LoggedViolation& row);
// One line for each column.
std::string as_record(const emulator::store::LoggedViolation& row);
// The columns of the log's table.
Cells cells_of(const emulator::store::LoggedViolation& row);

}  // namespace tools
