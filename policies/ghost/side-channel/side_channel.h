#pragma once

#include <string_view>
#include <vector>

#include "sva/policy.h"

namespace policies {

// `side-channel`, and each of its two defences alone. They must be armed after ghost.
std::vector<sva::PolicyDefinition> side_channels();

constexpr bool is_side_channel(std::string_view policy) {
  return policy.starts_with("side-channel");
}

}  // namespace policies
