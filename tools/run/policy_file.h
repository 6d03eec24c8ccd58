// Policy files, as docs/policy-files.md describes them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tools/run/settings.h"

namespace tools {

// Adds the file's policies to `chosen`. What it says of a rule replaces what was said before, and
// its exceptions join the earlier ones. Throws InputError, naming the file and the line.
void apply_policy_file(const std::filesystem::path& file, std::vector<PolicyChoice>& chosen);

// The lines of a policy file that allow a violation, given its row's `symbol`. Nothing if that
// names no place that an exception could.
std::vector<std::string> exception_for(std::string_view policy, std::string_view rule,
                                       std::string_view symbol);

}  // namespace tools
