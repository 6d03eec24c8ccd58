// A log's runs in the forms that users read.
#pragma once

#include <string>

#include "emulator/store/log_reader.h"
#include "tools/cells.h"

namespace tools {

// One line, without its end.
std::string as_line(const emulator::store::LoggedRun& run);
// The columns of the log's table.
Cells cells_of(const emulator::store::LoggedRun& run);

}  // namespace tools
