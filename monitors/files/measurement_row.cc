#include "monitors/files/measurement_row.h"

#include <array>

#include "monitors/violation_table.h"

namespace monitors {

Measurement row_of(const sva::Measurement& file, std::string_view verdict, cpu::Steps position,
                   const sva::Guest& guest) {
  // In the order of sva::FileUse.
  constexpr std::array kPurposes = {"program", "library", "module", "open", "appraisal"};
  constexpr std::size_t kLongestName = 64;
  constexpr std::size_t kLongestPath = 1024;
  const std::optional<sva::Process> process = guest.current_process();
  return {.instruction = position,
          .pid = process ? std::optional(process->pid) : std::nullopt,
          .process = process ? printable(process->name, kLongestName) : "",
          .path = printable(file.path(), kLongestPath),
          .purpose = kPurposes.at(static_cast<std::size_t>(file.use)),
          .algorithm = printable(file.algorithm, kLongestName),
          .digest = file.digest,
          .verdict = printable(verdict, kLongestName)};
}

}  // namespace monitors
