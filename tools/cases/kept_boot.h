// Spares a case its boot. The demo guest is booted once for each machine and set of policies, and
// kept in a folder as a snapshot. A case's files and commands then reach it on its share.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "tools/cases/case_run.h"

namespace tools {

using RunCase = std::function<CaseRun(const TestCase&, const RunSettings&)>;

// Has `run` carry out the boot if there is none, and then the case. The console that comes back
// begins with the boot's. Nothing if the case does not lend itself to this, or its boot is not
// clean.
std::optional<CaseRun> run_from_kept_boot(const TestCase& test, const RunSettings& settings,
                                          const std::filesystem::path& folder, const RunCase& run);

}  // namespace tools
