// Lets the trusted layer step in before an owner's program goes on, and send it to its kernel
// first.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "cpu-model/address.h"

namespace cpu {

class Core;
class Cpu;

class Escort {
 public:
  enum class Moment : std::uint8_t {
    kReturn,  // to user mode, after the crossing probes
    // After whatever another CPU or a device has done. It comes at other times too, which depend
    // on the engine, so the probe must do nothing unless something has happened.
    kResumption,
  };
  // Called between two instructions of the running CPU, if that has an owner.
  using Probe = std::function<void(Moment moment)>;

  explicit Escort(Core& core) : core_(core) {}

  void set_probe(Probe probe) { probe_ = std::move(probe); }
  // Something has happened in the running CPU's own step: a kResumption is to follow it.
  void step_in_soon();
  // From the probe. As if a SYSCALL had ended where the CPU stands, once the probe returns. False
  // if that instruction would not lead to a 64-bit kernel's entry.
  bool call_kernel();
  // Of the running CPU.
  void set_fault_address(Virtual address);

  // For the run loop.
  void show(Cpu& cpu, Moment moment);

 private:
  Core& core_;
  Probe probe_;
  bool calls_kernel_ = false;
};

}  // namespace cpu
