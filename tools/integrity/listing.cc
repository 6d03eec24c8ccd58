#include "tools/integrity/listing.h"

#include <fmt/core.h>

#include <vector>

#include "tools/cells.h"
#include "tools/integrity/ima_list.h"
#include "tools/text.h"

namespace tools {
namespace {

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
  return for_terminal(fmt::format("run {}  {:<9}{:<10}{}:{}  {}",
                                  static_cast<std::int64_t>(row.run), measurement.verdict,
                                  measurement.purpose, measurement.algorithm, measurement.digest,
                                  measurement.path)) +
         "\n";
}

}  // namespace

std::string listing_of(std::span<const LoggedMeasurement> rows, MeasurementForm form) {
  using enum MeasurementForm;
  if (form == kJson || form == kCsv) {
    std::vector<Cells> table;
    for (const LoggedMeasurement& row : rows) table.push_back(cells_of(row));
    return form == kJson ? json_of(table) : csv_of(cells_of({}), table);
  }
  std::string listing;
  for (const LoggedMeasurement& row : rows) {
    listing += form == kLines     ? as_line(row)
               : form == kImaText ? as_ima_text(row.measurement)
                                  : as_ima_binary(row.measurement);
  }
  return listing;
}

}  // namespace tools
