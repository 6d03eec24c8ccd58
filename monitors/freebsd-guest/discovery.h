// Knows FreeBSD by the symbol table that its loader leaves in memory.
#pragma once

#include <optional>

#include "monitors/kernel.h"

namespace monitors::freebsd_guest {

// `write` is the instruction that sets LSTAR.
std::optional<KernelFacts> discover(const AddressSpace& space, const sva::Instruction& write);

}  // namespace monitors::freebsd_guest
