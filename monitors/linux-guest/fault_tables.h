// Reads the two lists of places where Linux carries on after a fault of its own: the exception
// table, and the warnings in the bug table.
#pragma once

#include <vector>

#include "monitors/control-flow/kernel_flow.h"

namespace monitors::linux_guest {

// Without the kernel's types, both find nothing.
std::vector<Fixup> fixups_of_image(const Kernel& kernel, const AddressSpace& space);
std::vector<Fixup> fixups_of_module(const Kernel& kernel, const AddressSpace& space,
                                    sva::Virtual module);

}  // namespace monitors::linux_guest
