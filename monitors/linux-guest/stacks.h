// Lists the stacks of Linux's threads. The lists are hostile, and the search is bounded.
#pragma once

#include <vector>

#include "monitors/kernel.h"

namespace monitors::linux_guest {

// For each thread, the lowest address that may be in use. May throw sva::CannotArm.
std::vector<sva::Virtual> stacks_of_threads(const Kernel& kernel, const AddressSpace& space,
                                            unsigned cpus);

}  // namespace monitors::linux_guest
