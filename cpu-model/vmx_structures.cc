// A Processors is asked for only as proof that the one Core is alive.
#include "cpu-model/vmx_structures.h"

#include "cpu-model/core/core.h"

namespace cpu {

static_assert(kVmcsLaunchState == VMCS_LAUNCH_STATE_FIELD_ENCODING && VMCS_STATE_CLEAR == 0);

VmxPointers vmx_pointers(const Processors& /*processors*/, CpuIndex cpu) {
  const Cpu& from = *Core::live().cpus()[cpu];
  const auto pointer = [&from](std::uint64_t value) {
    return from.in_vmx && value != BX_INVALID_VMCSPTR ? std::optional(Physical(value))
                                                      : std::nullopt;
  };
  return {.vmxon_region = pointer(from.vmxonptr), .current_vmcs = pointer(from.vmcsptr)};
}

std::optional<std::uint64_t> vmcs_offset(const Processors& /*processors*/, std::uint32_t encoding) {
  const unsigned offset = Core::live().cpus().front()->vmcs_map->vmcs_field_offset(encoding);
  return offset < kPageSize ? std::optional(offset) : std::nullopt;
}

}  // namespace cpu
