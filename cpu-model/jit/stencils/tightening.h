// What a compiler cannot know of a stencil: that the next one lies right behind it, and that the
// offset of a register fits in a byte. Flat code runs as fast as the host can fetch it, so size is
// speed.
#pragma once

#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

// False if the code does not decode.
bool tighten(Stencil& stencil);

}  // namespace cpu
