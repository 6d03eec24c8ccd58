#include "monitors/hardware.h"

#include <utility>

#include "cpu-model/vmx_port.h"
#include "emulator/machine.h"

namespace monitors {
namespace {

class MachineHardware final : public Hardware {
 public:
  explicit MachineHardware(emulator::Machine& machine)
      : machine_(machine), processors_(machine.processors()), memory_(machine.memory()) {
    set_low_ram(memory_.view(cpu::Physical(), memory_.ram().ranges().front().size));
  }

  emulator::MemoryGate& memory() const override { return memory_; }
  emulator::DmaGate& dma() const override { return machine_.dma(); }
  cpu::Steps position() const override { return machine_.position(); }
  unsigned cpu_count() const override { return processors_.count(); }
  cpu::CpuIndex running() const override { return processors_.running(); }
  cpu::Registers registers(cpu::CpuIndex cpu) const override { return processors_.registers(cpu); }
  std::optional<std::uint64_t> system_call_msr(cpu::CpuIndex cpu,
                                               std::uint32_t number) const override {
    return processors_.system_call_msr(cpu, number);
  }
  cpu::VmxPointers vmx_pointers(cpu::CpuIndex cpu) const override {
    return cpu::vmx_pointers(processors_, cpu);
  }
  std::optional<std::uint64_t> vmcs_offset(std::uint32_t encoding) const override {
    return cpu::vmcs_offset(processors_, encoding);
  }
  cpu::VmxPort* vmx_port() const override { return &cpu::vmx_port(processors_); }
  cpu::ProbeId add_probe(const cpu::InstructionProbe& probe) override {
    return processors_.add_probe(probe);
  }
  cpu::ProbeId add_mapping_probe(cpu::MappingProbe probe, cpu::VmxContext context) override {
    return processors_.add_mapping_probe(std::move(probe), context);
  }
  cpu::ProbeId add_crossing_probe(cpu::CrossingProbe probe) override {
    return processors_.add_crossing_probe(std::move(probe));
  }
  void set_registers(const cpu::ThreadRegisters& registers) override {
    processors_.set_registers(registers);
  }
  cpu::VectorState vector_state() const override { return processors_.vector_state(); }
  void save_thread(cpu::ThreadRegisters& registers, cpu::VectorState& vectors) override {
    processors_.save_thread(registers, vectors);
  }
  void load_thread(const cpu::ThreadRegisters& registers,
                   const cpu::VectorState& vectors) override {
    processors_.load_thread(registers, vectors);
  }
  void set_owner(cpu::CpuIndex cpu, cpu::Owner owner) override {
    processors_.set_owner(cpu, owner);
  }
  void recheck_mappings(cpu::Physical first, std::uint64_t size,
                        cpu::Privilege privilege) override {
    processors_.recheck_mappings(first, size, privilege);
  }
  void remove_probe(cpu::ProbeId probe) override { processors_.remove_probe(probe); }
  void add_probe_bitcode(std::span<const std::byte> bitcode) override {
    processors_.add_probe_bitcode(bitcode);
  }
  void request_stop(std::string reason) override { machine_.request_stop(std::move(reason)); }
  cpu::InterruptProbeId add_interrupt_probe(cpu::InterruptProbe probe) override {
    return processors_.add_interrupt_probe(std::move(probe));
  }
  void remove_interrupt_probe(cpu::InterruptProbeId probe) override {
    processors_.remove_interrupt_probe(probe);
  }
  cpu::Cache* cache() const override { return processors_.cache(); }
  cpu::Escort* escort() const override { return &processors_.escort(); }

 private:
  emulator::Machine& machine_;
  cpu::Processors& processors_;
  emulator::MemoryGate& memory_;
};

}  // namespace

std::unique_ptr<Hardware> hardware_of(emulator::Machine& machine) {
  return std::make_unique<MachineHardware>(machine);
}

}  // namespace monitors
