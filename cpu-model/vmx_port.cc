#include "cpu-model/vmx_port.h"

#include <utility>

#include "cpu-model/core/core.h"
#include "cpu-model/core/vmx_failure.h"

namespace cpu {
namespace {

class LivePort final : public VmxPort {
 public:
  ExitRegisters exit_registers() const override {
    const Cpu& cpu = Core::live().running();
    return {.cr0 = cpu.cr0.get32(),
            .cr3 = cpu.cr3,
            .cr4 = cpu.cr4.get32(),
            .efer = cpu.efer.get32(),
            .fs_base = cpu.sregs[BX_SEG_REG_FS].cache.u.segment.base,
            .gs_base = cpu.sregs[BX_SEG_REG_GS].cache.u.segment.base,
            .task_base = cpu.tr.cache.u.segment.base,
            .gdt_base = cpu.gdtr.base,
            .idt_base = cpu.idtr.base,
            .sysenter_cs = cpu.msr.sysenter_cs_msr,
            .sysenter_esp = cpu.msr.sysenter_esp_msr,
            .sysenter_eip = cpu.msr.sysenter_eip_msr,
            .code_selector = cpu.sregs[BX_SEG_REG_CS].selector.value,
            .task_selector = cpu.tr.selector.value};
  }

  void fail_instruction(std::uint32_t error) override {
    fail_vmx_instruction(Core::live().running(), error);
  }

  ProbeId add_walk_probe(GuestWalkProbe probe) override {
    return Core::live().probes().add(std::move(probe));
  }
};

}  // namespace

// A Processors is asked for only as proof that the one Core is alive.
VmxPort& vmx_port(Processors& /*processors*/) {
  static LivePort port;
  return port;
}

}  // namespace cpu
