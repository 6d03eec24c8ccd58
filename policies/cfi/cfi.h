#pragma once

#include "sva/policy.h"

namespace policies {

sva::PolicyDefinition cfi();

}  // namespace policies
