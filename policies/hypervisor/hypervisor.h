#pragma once

#include "sva/policy.h"

namespace policies {

sva::PolicyDefinition hypervisor();

}  // namespace policies
