// What compiled code calls. The first two take the address of its CompiledRegion, as an integer
// because a tail call needs its caller's signature.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu-model/jit/entry.h"

namespace cpu {

// Completes an exit, and goes on in compiled code if it can.
SVA_REGION_ABI Resume leave_region(Cpu* cpu, std::uint64_t region);
// Completes an exit, and returns.
SVA_REGION_ABI Resume leave_checked(Cpu* cpu, std::uint64_t region);

void note_write(Cpu* cpu, std::byte* host, std::size_t size);

}  // namespace cpu
