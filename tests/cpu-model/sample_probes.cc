#include "tests/cpu-model/sample_probes.h"

#include <unistd.h>

#include "cpu-model/processors.h"

namespace cpu::test {

Verdict mix_in(void* tally, const ProbeEvent* event) {
  Tally& own = *static_cast<Tally*>(tally);
  ++own.calls;
  own.mixed = (own.mixed * kMixingConstant) + event->address + (3 * event->next) +
              (5 * event->target) + (7 * event->registers[kRsp]) + (11 * event->registers[kRcx]) +
              event->cpu + event->register_number + (event->user ? 100 : 0) +
              static_cast<unsigned>(event->instruction_class);
  return Verdict::kAllow;
}

Verdict guard(void* guard, const ProbeEvent* event) {
  const Guard& own = *static_cast<Guard*>(guard);
  if (event->registers[kRcx] != own.forbidden_rcx) return Verdict::kAllow;
  own.report(*event);
  return own.verdict;
}

Verdict count_then_call(void* tally, const ProbeEvent* /*event*/) {
  Tally& own = *static_cast<Tally*>(tally);
  if (++own.calls % 10 == 0) own.mixed += getpid() > 0 ? 1 : 0;
  return Verdict::kAllow;
}

}  // namespace cpu::test
