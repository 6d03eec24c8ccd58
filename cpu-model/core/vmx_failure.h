// Ends a VMX instruction as one that failed. Bochs's own function for it is private to its file.
#pragma once

#include <cstdint>

#include "cpu-model/core/cpu.h"

namespace cpu {

inline void fail_vmx_instruction(Cpu& cpu, std::uint32_t error) {
  const bool has_vmcs = cpu.vmcsptr != BX_INVALID_VMCSPTR;
  cpu.setEFlagsOSZAPC(has_vmcs ? EFlagsZFMask : EFlagsCFMask);
  if (has_vmcs) cpu.VMwrite32(VMCS_32BIT_INSTRUCTION_ERROR, error);
}

}  // namespace cpu
