// What a monitor of hypervisors needs of the processors, beyond their ordinary probes.
#pragma once

#include <cstdint>
#include <functional>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/probe.h"

namespace cpu {

class Processors;

// The registers that a VM exit replaces.
struct ExitRegisters {
  std::uint64_t cr0, cr3, cr4, efer;
  std::uint64_t fs_base, gs_base, task_base, gdt_base, idt_base;
  std::uint64_t sysenter_cs, sysenter_esp, sysenter_eip;
  std::uint64_t code_selector, task_selector;
};

// A walk in a VMX guest has read an entry, and has not used it yet.
struct GuestWalkStep {
  Physical entry;
  std::uint64_t value;
  CpuIndex cpu;
  bool is_ept;  // rather than of the guest's own page tables
  bool is_in_ept_root;
};

// Walks are the same on every engine. False raises #GP(0) in the guest.
using GuestWalkProbe = std::function<bool(const GuestWalkStep& step)>;

// Every call is about the running CPU.
class VmxPort {
 public:
  virtual ~VmxPort() = default;

  virtual ExitRegisters exit_registers() const = 0;
  // For a probe that skips a VMX instruction: sets the flags and the error as a failure does.
  virtual void fail_instruction(std::uint32_t error) = 0;
  // Processors::remove_probe takes it back. Neither is safe from a probe of walks.
  virtual ProbeId add_walk_probe(GuestWalkProbe probe) = 0;
};

VmxPort& vmx_port(Processors& processors);

}  // namespace cpu
