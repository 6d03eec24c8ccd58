// Chooses the stencils for a block's instructions, each as narrow as its neighbours allow.
#pragma once

#include <vector>

#include "cpu-model/core/block.h"
#include "cpu-model/jit/stencils/shape.h"
#include "cpu-model/jit/stencils/store.h"

namespace cpu {

struct PlannedInstruction {
  ShapedInstruction shaped;
  const Stencil* stencil = nullptr;            // null if the interpreter's step is to run it
  FlagsKind flags_kind = FlagsKind::kUnknown;  // afterwards, as later stencils take for granted
  // If it has a memory operand.
  ShapedInstruction address;
  const Stencil* address_stencil = nullptr;
  // The stencil lacks the instruction's probes, and serves while none of their cues is given.
  bool tests_cues = false;

  bool may_exit() const { return stencil == nullptr || stencil->facts.may_exit || tests_cues; }
};

// False while a stencil is still being made.
bool plan(const Block& block, Mode mode, StencilStore& store,
          std::vector<PlannedInstruction>& planned);

}  // namespace cpu
