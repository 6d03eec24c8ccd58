#include "cpu-model/jit/state_layout.h"

#include "cpu-model/core/cpu.h"

// Cpu is not a standard-layout class, but without virtual bases its offsets are constants.
#pragma clang diagnostic ignored "-Winvalid-offsetof"
#define FIELD(member) (Field{offsetof(Cpu, member), sizeof(std::declval<Cpu>().member)})

namespace cpu {
namespace {

StateLayout describe() {
  const Field first = FIELD(gen_reg[0]);
  const Field vector = FIELD(vmm[0]);
  StateLayout layout = {
      .carried = {FIELD(oszapc.result), FIELD(oszapc.operand), FIELD(oszapc.kind), FIELD(eflags),
                  FIELD(mxcsr)},
      .scratch = {FIELD(gen_reg[BX_64BIT_REG_RIP]), FIELD(gen_reg[BX_TMP_REGISTER]),
                  FIELD(gen_reg[BX_NIL_REGISTER]), FIELD(prev_rsp), FIELD(speculative_rsp),
                  FIELD(linaddr_width), FIELD(modifying_directly), FIELD(modified)},
      .vector_registers = {vector.offset, vector.size * BX_XMM_REGISTERS},
      .event_mask = FIELD(event_mask),
      .stale = {FIELD(icount), FIELD(prev_rip)},
      .vector_temporary = FIELD(vmm[BX_VECTOR_TMP_REGISTER]),
      .general_registers = {first.offset, first.size * BX_GENERAL_REGISTERS},
      .flags = {FIELD(oszapc).offset, offsetof(LazyFlags, kind) + sizeof(LazyFlags::kind)},
      .flags_kind = FIELD(oszapc.kind),
      .rip = FIELD(gen_reg[BX_64BIT_REG_RIP]),
      .address_width = FIELD(linaddr_width),
      .fast_view = {offsetof(Cpu, fast_view), sizeof(void*)},
      .cpu_index = FIELD(bx_cpuid),
      .steps = FIELD(icount),
      .deadline = FIELD(deadline),
      .region_exit = FIELD(region_exit),
      .cache_trace = {offsetof(Cpu, cache_trace), sizeof(void*)},
      .next_in_cache_trace = offsetof(CacheTrace, next)};
  for (std::int64_t n = 0; n < BX_GENERAL_REGISTERS; ++n) {
    layout.carried.push_back({first.offset + (n * first.size), first.size});
  }
  return layout;
}

}  // namespace

const StateLayout& StateLayout::get() {
  static const StateLayout layout = describe();
  return layout;
}

}  // namespace cpu
