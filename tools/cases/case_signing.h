// A test case's [sign] table, as docs/test-cases.md describes it.
#pragma once

#include "tools/cases/test_case.h"
#include "tools/toml_reading.h"

namespace tools {

// Replaces some of the case's files with signed copies.
void sign_files(toml_reading::Value table, TestCase& test);

}  // namespace tools
