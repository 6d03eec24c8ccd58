// Where the processors keep the structures of VMX. Asking changes nothing.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"

namespace cpu {

class Processors;

struct VmxPointers {
  std::optional<Physical> vmxon_region = std::nullopt;  // while VMX is on
  std::optional<Physical> current_vmcs = std::nullopt;
};

VmxPointers vmx_pointers(const Processors& processors, CpuIndex cpu);

// Stands for the launch state, which is not zero from VMLAUNCH until VMCLEAR.
inline constexpr std::uint32_t kVmcsLaunchState = 0xfffffffe;
// Where in its page a VMCS keeps the field with this encoding, if the model has it.
std::optional<std::uint64_t> vmcs_offset(const Processors& processors, std::uint32_t encoding);

}  // namespace cpu
