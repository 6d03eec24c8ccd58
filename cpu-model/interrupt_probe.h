// Probes on the transfers that interrupts make, in long mode and outside VMX guests. Compiled code
// never makes one, so they cost it nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"

namespace cpu {

// An interrupt or exception that has just been delivered, or a 64-bit IRET that has just been done.
struct InterruptTransfer {
  struct Place {
    Virtual code;
    Virtual stack;
    bool user;
  };

  Place from;  // what the interrupt saved, or the IRET itself
  Place to;
  std::optional<std::uint8_t> vector;  // none for an IRET
  CpuIndex cpu;
};

// False after an IRET raises #GP(0) at its destination, before anything there has run.
using InterruptProbe = std::function<bool(const InterruptTransfer& transfer)>;

enum class InterruptProbeId : std::uint32_t {};

}  // namespace cpu
