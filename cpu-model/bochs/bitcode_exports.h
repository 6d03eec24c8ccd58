// Closes the bitcode unit, with what the JIT needs and no instruction function refers to.
#pragma once

#include "cpu-model/bochs/bitcode_crypto.h"
#include "cpu-model/bochs/bitcode_float.h"
#include "cpu-model/bochs/lazy_flags.h"
#include "cpu-model/core/memory_operand.h"
#include "cpu/simd_compare.h"
#include "cpu/simd_int.h"
#include "cpu/simd_pfp.h"
#include "cpu/simd_vnni.h"

extern "C" {

bool sva_flag_of_known_kind(cpu::Flag flag, Bit64u result, Bit64u operand, Bit32u kind) {
  return cpu::LazyFlags{result, operand, kind}.compute_at_own_width(flag);
}

bool sva_flag_of_any_kind(cpu::Flag flag, Bit64u result, Bit64u operand, Bit32u kind) {
  return cpu::LazyFlags{result, operand, kind}.compute(flag);
}

void sva_require_code_at(cpu::Cpu* cpu, Bit64u expected) {
  const cpu::Virtual address(cpu->rip());
  if (!cpu->fast_view->allows(cpu::Access::kFetch, address, 1) ||
      cpu->fast_view->code_at(address) != cpu::Physical(expected)) {
    sva_leave();
  }
}

Bit64u sva_operand_address(cpu::Cpu* cpu, bxInstruction_c* instruction, Bit64u operand) {
  return address_of(*cpu, instruction, __builtin_bit_cast(cpu::MemoryOperand, operand));
}

// Instantiates the functions that are templates. No model that we offer has AVX-512.
#undef BX_SUPPORT_EVEX
#define BX_SUPPORT_EVEX 0
#define bx_define_opcode(opcode, intel, gas, with_memory, with_register, ...) with_register,
BxExecutePtr_tR sva_handler_templates[] = {
#include "cpu/decoder/ia_opcodes.def"
};
}
