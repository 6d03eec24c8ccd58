// Copies the x87, SSE and AVX registers out of a CPU and back. No model has AVX-512.
#pragma once

#include "cpu-model/core/cpu.h"
#include "cpu-model/processors.h"

namespace cpu {

void save_vector_state(const Cpu& cpu, VectorState& state);
void clear_vector_state(Cpu& cpu);
void load_vector_state(Cpu& cpu, const VectorState& state);

}  // namespace cpu
