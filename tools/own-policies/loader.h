// Loads users' policies into this process, where they stay. Every failure throws InputError.
//
// A policy is native code with all the rights of its user, and a log may come from a stranger. So
// a recorded source is run only if it is in the user's cache, which tells that they have run it.
#pragma once

#include <optional>
#include <string_view>

#include "emulator/bytes.h"
#include "sva/policy.h"
#include "tools/own-policies/source.h"

namespace tools {

struct OwnPolicy {
  sva::PolicyDefinition definition;
  emulator::Bytes bitcode;
};

// For a source that the user has vouched for. Compiles it, unless the cache has it.
const OwnPolicy& load_policy(const PolicySource& source);
// For any other.
const OwnPolicy& trusted_policy(const PolicySource& source);

bool has_loaded_policies();
// One of that name that has been loaded.
std::optional<sva::PolicyDefinition> loaded_policy(std::string_view name);

}  // namespace tools
