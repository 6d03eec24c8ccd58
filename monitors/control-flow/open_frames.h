// Finds the frames that were open before anyone watched. It does not unwind: every word that points
// at code may be a return address, so no frame is missed.
#pragma once

#include <vector>

#include "monitors/address_space.h"
#include "monitors/frames/kernel_map.h"
#include "sva/policy.h"

namespace monitors {

// Reads up from each of `stacks`, and from each stack that an interrupt frame there points to.
std::vector<sva::Frame> frames_on(std::vector<sva::Virtual> stacks, const AddressSpace& space,
                                  const KernelMap& map);

}  // namespace monitors
