#pragma once

#include "sva/policy.h"

namespace policies {

sva::PolicyDefinition ghost_memory();

}  // namespace policies
