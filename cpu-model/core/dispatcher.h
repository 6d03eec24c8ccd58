// Runs one CPU up to its deadline, block by block, in compiled code wherever there is some.
#pragma once

#include <vector>

#include "cpu-model/core/block.h"
#include "cpu-model/core/cpu.h"

namespace cpu {

class Jit;
class StepObserver;

// Returns early if the CPU goes to sleep. With no JIT, everything is interpreted.
void dispatch(Cpu& cpu, Jit* jit);
struct Visit {
  Block* block;
  Virtual address;
};
// Interprets, and lists the blocks that it comes to.
void dispatch_traced(Cpu& cpu, std::vector<Visit>& trace);
// Interprets one step.
void dispatch_observed(Cpu& cpu, StepObserver& observer);
// Interprets up to the deadline, from inside another dispatch.
void dispatch_nested(Cpu& cpu);

}  // namespace cpu
