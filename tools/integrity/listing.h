// Measurements in the forms that users read.
#pragma once

#include <string>

#include "emulator/store/log_reader.h"
#include "tools/cells.h"

namespace tools {

// One line, without its end.
std::string as_line(const emulator::store::LoggedMeasurement& row);
// The columns of the log's table.
Cells cells_of(const emulator::store::LoggedMeasurement& row);

}  // namespace tools
