// Compares runs with what was expected of them. Each failure is one line, safe for a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/cases/case_run.h"
#include "tools/cases/test_case.h"

namespace tools {

using Failures = std::vector<std::string>;

Failures judge(const TestCase& test, const Expectations& expect, const CaseRun& run);

// Two runs that must be the same in all that a guest or a log can show.
Failures compare_engines(const CaseRun& compiled, const CaseRun& interpreted);
Failures compare_with_replay(const CaseRun& run, const CaseRun& replayed);

// The failures, then the end of the console and the emulator's messages, as indented lines.
std::string explain(const Failures& failures, const CaseRun& run);

// The status for a run that failed its case: worse than kFindings if the guest is not to blame.
ExitStatus status_of_failed(const CaseRun& run);

// In `pattern`, * stands for any text.
bool matches(std::string_view pattern, std::string_view text);

}  // namespace tools
