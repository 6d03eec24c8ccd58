// First stage: chooses the blocks of a region, from what the interpreter has seen.
#pragma once

#include <memory>

#include "cpu-model/jit/region.h"

namespace cpu {

// `head` is the block that `cpu` is about to run. Changes nothing that the guest can see.
std::unique_ptr<Region> form_region(Cpu& cpu, Block& head);

}  // namespace cpu
