// Opens the unit that compiles Bochs's instruction functions to the JIT's bitcode.
#pragma once

#define SVA_BITCODE 1
#include "cpu-model/bochs/unit_prelude.h"
#include "cpu-model/core/linear_access.h"

// It has no body, so a call to it is a side exit.
extern "C" [[noreturn]] void sva_leave();

// An instruction with a memory operand is a load that calls on to a second function. The JIT knows
// which, and puts it in place of this call.
extern "C" void sva_second_half(BX_CPU_C* cpu, bxInstruction_c* instruction);
#undef BX_CPU_CALL_METHOD
#define BX_CPU_CALL_METHOD(function, arguments) sva_second_half(this, arguments)
