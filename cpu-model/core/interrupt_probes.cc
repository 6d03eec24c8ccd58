#include "cpu-model/core/interrupt_probes.h"

#include <utility>

#include "cpu-model/core/cpu.h"
#include "cpu-model/processors.h"

namespace cpu {

InterruptProbeId InterruptProbes::add(InterruptProbe probe) {
  return probes_.emplace(static_cast<InterruptProbeId>(added_++), std::move(probe)).first->first;
}

void InterruptProbes::show(Cpu& cpu, InterruptTransfer::Place from,
                           std::optional<std::uint8_t> vector) const {
  if (!cpu.long_mode() || cpu.in_vmx_guest) return;
  if (vector && cpu.settled_as_user && !cpu.interrupt_from_user) {
    cpu.settled_as_user = !cpu.user_pl;  // a gate may lead to user mode, and still counts
    cpu.interrupt_from_user = {
        .kind = Crossing::Kind::kInterrupt, .code = from.code, .stack = from.stack};
  }
  const InterruptTransfer transfer = {
      .from = from,
      .to = {.code = Virtual(cpu.rip()), .stack = Virtual(cpu.reg(kRsp)), .user = cpu.user_pl},
      .vector = vector,
      .cpu = cpu.index()};
  bool allowed = true;
  for (const auto& [id, probe] : probes_) allowed = probe(transfer) && allowed;
  if (allowed || vector) return;
  // Kernels take a fault on the IRET itself for a user's doing, and switch to the wrong GS base.
  cpu.prev_rip = cpu.rip();
  cpu.exception(BX_GP_EXCEPTION, 0);
}

}  // namespace cpu
