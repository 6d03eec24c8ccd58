#pragma once

#include <span>
#include <string>

#include "tools/cases/judge.h"

namespace tools {

struct CaseResult {
  std::string name;
  Seconds time = {};
  ExitStatus status = ExitStatus::kClean;
  Failures failures = {};
  std::string explanation = {};
};

// The JUnit XML that CI systems read.
std::string as_junit(std::span<const CaseResult> results);

}  // namespace tools
