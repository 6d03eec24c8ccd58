// Copies the x87, SSE and AVX registers out of a CPU and back. No model has AVX-512.
#pragma once

#include "cpu-model/core/cpu.h"
#include "cpu-model/processors.h"

namespace cpu {

VectorState vector_state_of(const Cpu& cpu);
void load_vector_state(Cpu& cpu, const VectorState& state);

}  // namespace cpu
