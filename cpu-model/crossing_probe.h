// Probes on each passage between user mode and the kernel, by whatever road, outside VMX guests.
#pragma once

#include <cstdint>
#include <functional>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"

namespace cpu {

// Shown between two instructions, so the probe may replace the registers.
struct Crossing {
  enum class Kind : std::uint8_t {
    kToUser,
    kSystemCall,  // RCX and R11 hold the program's place and flags
    kInterrupt,   // or an exception
    kSuspension,  // an SMI or INIT is about to be taken, and the CPU is still in user mode
    kOther,
  };

  Kind kind = Kind::kOther;
  CpuIndex cpu = 0;
  // What an interrupt saved.
  Virtual code = {};
  Virtual stack = {};
};

using CrossingProbe = std::function<void(const Crossing& crossing)>;

// Names whoever runs in user mode, for MappingUse::is_owned.
enum class Owner : std::uint32_t { kNobody };

}  // namespace cpu
