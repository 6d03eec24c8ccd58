#pragma once

#include "sva/policy.h"

namespace policies {

sva::PolicyDefinition mmu();

}  // namespace policies
