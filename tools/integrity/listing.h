// Measurements in the forms that users read. JSON and CSV have the columns of the log's table.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "emulator/store/log_reader.h"

namespace tools {

enum class MeasurementForm : std::uint8_t { kLines, kJson, kCsv, kImaText, kImaBinary };

std::string listing_of(std::span<const emulator::store::LoggedMeasurement> rows,
                       MeasurementForm form);

}  // namespace tools
