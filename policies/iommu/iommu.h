#pragma once

#include "sva/policy.h"

namespace policies {

sva::PolicyDefinition iommu();

}  // namespace policies
