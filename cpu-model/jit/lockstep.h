// Lockstep: compiled code runs, its effects are undone, and the interpreter runs the same steps.
// Probes and instructions that are not inlined run once, in the interpreter, as they do otherwise.
#pragma once

#include <functional>

#include "cpu-model/jit/region.h"

namespace cpu {

// On a difference, calls `wait_for_compiler`, compiles the region again so that it can stop after
// any instruction, and throws EnginesDiffer with the first one whose results differ.
Resume run_in_lockstep(Cpu& cpu, const Region& region, EntryPoint point,
                       const std::function<void(CompiledRegion&)>& compile_single_steps);

}  // namespace cpu
