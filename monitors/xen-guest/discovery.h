// Knows Xen by the symbols that it keeps for its own backtraces.
#pragma once

#include <optional>

#include "monitors/kernel.h"

namespace monitors::xen_guest {

// `write` is the instruction that sets LSTAR.
std::optional<KernelFacts> discover(const AddressSpace& space, const sva::Instruction& write);

}  // namespace monitors::xen_guest
