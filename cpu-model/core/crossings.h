// Finds the passages between user mode and the kernel, and shows them to probes.
#pragma once

#include "cpu-model/core/cpu.h"

namespace cpu {

void show_crossing(Cpu& cpu);

// After anything that may have changed the privilege level.
[[gnu::always_inline]] inline void settle_privilege(Cpu& cpu) {
  if (cpu.is_host_user() != cpu.settled_as_user) [[unlikely]] {
    show_crossing(cpu);
  }
}

// Before events are taken: SMI and INIT give the registers away before they leave user mode.
void show_suspension(Cpu& cpu);

}  // namespace cpu
