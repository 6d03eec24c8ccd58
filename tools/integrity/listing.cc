#include "tools/integrity/listing.h"

#include <fmt/core.h>

#include <cstdint>

#include "tools/text.h"

namespace tools {

using emulator::store::LoggedMeasurement;

Cells cells_of(const LoggedMeasurement& row) {
  const emulator::store::Measurement& measurement = row.measurement;
  return {number_cell("id", row.id),
          number_cell("run_id", row.run),
          number_cell("instruction", measurement.instruction),
          measurement.pid ? number_cell("pid", *measurement.pid) : Cell{"pid", ""},
          {"process", measurement.process},
          {"path", measurement.path},
          {"algorithm", measurement.algorithm},
          {"digest", measurement.digest},
          {"verdict", measurement.verdict},
          {"purpose", measurement.purpose},
          {"aggregate", measurement.aggregate}};
}

std::string as_line(const LoggedMeasurement& row) {
  const emulator::store::Measurement& measurement = row.measurement;
  return for_terminal(fmt::format(
      "run {}  {:<9}{:<10}{}:{}  {}", static_cast<std::int64_t>(row.run), measurement.verdict,
      measurement.purpose, measurement.algorithm, measurement.digest, measurement.path));
}

}  // namespace tools
