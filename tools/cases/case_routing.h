// A test case's [routing] table. Failures throw InputError.
#pragma once

#include <filesystem>
#include <memory>

#include "tools/cases/test_case.h"
#include "tools/routing/trusted_terminal.h"

namespace tools {

// The case as one side runs it. Under the policy its private files are imported, into a state of
// its own unless it names one. Without it, the user of the trusted terminal sits at the console.
TestCase with_routing(TestCase test, RunSettings& settings);

// It plays the script, and keeps all that it is shown in the file.
std::shared_ptr<TrustedTerminal> scripted_terminal(const std::vector<emulator::ScriptStep>& script,
                                                   const std::filesystem::path& transcript);

}  // namespace tools
