// Compiles a user's policy, by running clang.
#pragma once

#include <string>
#include <vector>

#include "emulator/bytes.h"
#include "tools/own-policies/source.h"

namespace tools {

// The same code twice: for the JIT to inline, and to be loaded.
struct CompiledPolicy {
  emulator::Bytes bitcode;
  emulator::Bytes library;
};

// Each symbol that it defines ends in `suffix`. The compiler's messages go to stderr, and a failure
// throws InputError.
CompiledPolicy compile_policy(const PolicySource& source, const std::string& suffix);

// Runs clang with these arguments. False if it fails.
bool run_compiler(std::vector<std::string> arguments);

}  // namespace tools
