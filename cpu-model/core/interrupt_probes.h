// The active interrupt probes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "cpu-model/interrupt_probe.h"

namespace cpu {

class Cpu;

class InterruptProbes {
 public:
  InterruptProbeId add(InterruptProbe probe);
  void remove(InterruptProbeId probe) { probes_.erase(probe); }

  // The CPU has just arrived from there. A denial leaves by longjmp, as any fault does.
  void show(Cpu& cpu, InterruptTransfer::Place from, std::optional<std::uint8_t> vector) const;

 private:
  std::map<InterruptProbeId, InterruptProbe> probes_;
  std::uint32_t added_ = 0;
};

}  // namespace cpu
