// A place where stitched code can turn to the emulator, and what is then done.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu-model/core/instruction.h"
#include "cpu-model/jit/entry.h"
#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

struct Site {
  enum class Kind : std::uint8_t {
    kStep,      // an instruction that the interpreter's step is to run
    kLate,      // a block that would pass the deadline, or whose second page is in doubt
    kNearEdge,  // to code in the same page
    kFarEdge,   // by Glue::change_page
    kDetour,    // a near edge, where a block that has gone began
  };

  union {
    const Instruction* instruction;  // of a step
    // Of a near edge, the distance in its jump. Of a far one, its glue. Of a late block, its start.
    std::byte* code;
  };
  std::uint16_t offset = 0;  // in the page
  std::uint8_t prepaid = 0;  // steps of the block that were counted and have not run
  Kind kind = Kind::kStep;
  FlagsKind flags_kind = FlagsKind::kUnknown;  // that the rest of the block expects of a step
  std::uint8_t misses = 0;  // of a far edge, which found another frame than it is linked to
};

// Points the jump whose distance lies at `distance` to `target`.
void aim(std::byte* distance, const std::byte* target);

// Gives the steps left, or a negative number if the block cannot carry on.
std::int64_t step_at_site(Cpu* cpu, const Site* site, std::uint64_t page);
// These go on in compiled code if they can. The last two ignore their second argument.
SVA_REGION_ABI Resume leave_at_site(Cpu* cpu, std::uint64_t site);
SVA_REGION_ABI Resume leave_after_step(Cpu* cpu, std::uint64_t unused);
SVA_REGION_ABI Resume leave_for_target(Cpu* cpu, std::uint64_t unused);

}  // namespace cpu
