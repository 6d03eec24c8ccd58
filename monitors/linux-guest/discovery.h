// Knows Linux by its kallsyms and BTF.
#pragma once

#include <optional>

#include "monitors/kernel.h"

namespace monitors::linux_guest {

// `write` is the instruction that sets LSTAR.
std::optional<KernelFacts> discover(const AddressSpace& space, const sva::Instruction& write);

}  // namespace monitors::linux_guest
