#include "tools/cases/junit.h"

#include <fmt/core.h>

#include <cstddef>

#include "tools/text.h"

namespace tools {

std::string as_junit(std::span<const CaseResult> results) {
  std::string cases;
  std::size_t failures = 0;
  std::size_t errors = 0;
  Seconds time = {};
  for (const CaseResult& result : results) {
    time += result.time;
    cases += fmt::format(R"(    <testcase classname="sva-emu" name="{}" time="{:.3f}">)",
                         for_xml(result.name), result.time.count());
    if (result.status != ExitStatus::kClean) {
      const bool failed = result.status == ExitStatus::kFindings;
      ++(failed ? failures : errors);
      cases += fmt::format(R"(<{0} message="{1}">{2}</{0}>)", failed ? "failure" : "error",
                           for_xml(join(result.failures, "; ")), for_xml(result.explanation));
    }
    cases += "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="sva-emu" tests="{}" failures="{}" errors="{}" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                     results.size(), failures, errors, time.count(), cases);
}

}  // namespace tools
