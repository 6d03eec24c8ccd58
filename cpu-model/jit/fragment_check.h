// Third stage: proves that a fragment keeps its contract (fragment.h), and lists its accesses.
// Whatever cannot be proved is refused, and then runs as a call instead.
#pragma once

#include "cpu-model/jit/fragment.h"

namespace cpu {

// May move the instruction's one write to the end, past the side exits.
bool check_fragment(Fragment& fragment);

}  // namespace cpu
