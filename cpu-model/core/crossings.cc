#include "cpu-model/core/crossings.h"

#include <utility>

#include "cpu-model/core/core.h"
#include "cpu-model/core/mmu.h"

namespace cpu {
namespace {

void show(Cpu& cpu, Crossing crossing) {
  crossing.cpu = cpu.index();
  cpu.prev_rip = cpu.rip();
  cpu.settled_as_user = crossing.kind == Crossing::Kind::kToUser;
  cpu.mmu().set_owner(Owner::kNobody);
  cpu.core.probes().show(crossing);
}

}  // namespace

void show_crossing(Cpu& cpu) {
  const std::optional<Crossing> interrupt = std::exchange(cpu.interrupt_from_user, std::nullopt);
  if (interrupt) show(cpu, *interrupt);
  if (cpu.is_host_user()) {
    show(cpu, {.kind = Crossing::Kind::kToUser});
    cpu.core.escort().show(cpu, Escort::Moment::kReturn);
  } else if (interrupt) {
    return;
  } else if (cpu.long64_mode() && cpu.rip() == cpu.msr.lstar) {
    show(cpu, {.kind = Crossing::Kind::kSystemCall});
  } else {
    show(cpu, {.kind = Crossing::Kind::kOther});
  }
}

void show_suspension(Cpu& cpu) {
  if (cpu.settled_as_user && cpu.is_unmasked_event_pending(BX_EVENT_SMI | BX_EVENT_INIT)) {
    show(cpu, {.kind = Crossing::Kind::kSuspension});
  }
}

}  // namespace cpu
