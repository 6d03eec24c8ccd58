#include "cpu-model/escort.h"

#include "cpu-model/core/core.h"
#include "cpu-model/core/crossings.h"
#include "cpu-model/core/mmu.h"

namespace cpu {

void Escort::step_in_soon() {
  if (core_.running().mmu().owner() != Owner::kNobody) core_.stop_by(core_.position() + 1);
}

bool Escort::call_kernel() {
  Cpu& cpu = core_.running();
  calls_kernel_ = cpu.long64_mode() && cpu.efer.get_SCE() != 0;
  return calls_kernel_;
}

void Escort::set_fault_address(Virtual address) {
  core_.running().cr2 = address.value();
}

void Escort::show(Cpu& cpu, Moment moment) {
  if (!probe_ || cpu.mmu().owner() == Owner::kNobody) return;
  cpu.prev_rip = cpu.rip();
  probe_(moment);
  if (!std::exchange(calls_kernel_, false)) return;
  bxInstruction_c no_operands = {};
  cpu.SYSCALL(&no_operands);
  settle_privilege(cpu);
}

}  // namespace cpu
