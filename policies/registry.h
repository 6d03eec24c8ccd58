// The policies that ship with sva-emu.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sva/policy.h"

namespace policies {

std::vector<sva::PolicyDefinition> all();
std::optional<sva::PolicyDefinition> find(std::string_view name);

// What `default` stands for.
std::vector<std::string> default_names();

// The policies' sources as LLVM bitcode, from which the JIT inlines their probes.
std::span<const std::byte> probe_bitcode();

}  // namespace policies
