// The part of the machine that monitors use. Each call is the one of the same name on
// emulator::Machine or cpu::Processors; tests put scripted processors behind it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "cpu-model/processors.h"
#include "cpu-model/vmx_structures.h"
#include "emulator/memory/gate.h"
#include "monitors/address_space.h"

namespace cpu {
class VmxPort;
}

namespace emulator {
class DmaGate;
class Machine;
}  // namespace emulator

namespace monitors {

class Hardware : public PhysicalMemory {
 public:
  virtual emulator::MemoryGate& memory() const = 0;
  virtual emulator::DmaGate& dma() const = 0;
  virtual cpu::Steps position() const = 0;
  virtual unsigned cpu_count() const = 0;
  virtual cpu::CpuIndex running() const = 0;
  virtual cpu::Registers registers(cpu::CpuIndex cpu) const = 0;
  virtual std::optional<std::uint64_t> system_call_msr(cpu::CpuIndex cpu,
                                                       std::uint32_t number) const = 0;
  virtual cpu::VmxPointers vmx_pointers(cpu::CpuIndex cpu) const = 0;
  virtual std::optional<std::uint64_t> vmcs_offset(std::uint32_t encoding) const = 0;
  virtual cpu::VmxPort* vmx_port() const { return nullptr; }  // null without VMX
  virtual cpu::ProbeId add_probe(const cpu::InstructionProbe& probe) = 0;
  virtual cpu::ProbeId add_mapping_probe(cpu::MappingProbe probe, cpu::VmxContext context) = 0;
  virtual cpu::ProbeId add_crossing_probe(cpu::CrossingProbe probe) = 0;
  virtual void set_registers(const cpu::ThreadRegisters& registers) = 0;
  virtual cpu::VectorState vector_state() const = 0;
  virtual void save_thread(cpu::ThreadRegisters& registers, cpu::VectorState& vectors) = 0;
  virtual void load_thread(const cpu::ThreadRegisters& registers,
                           const cpu::VectorState& vectors) = 0;
  virtual void set_owner(cpu::CpuIndex cpu, cpu::Owner owner) = 0;
  virtual void recheck_mappings(cpu::Physical first, std::uint64_t size,
                                cpu::Privilege privilege) = 0;
  virtual void remove_probe(cpu::ProbeId probe) = 0;
  virtual void add_probe_bitcode(std::span<const std::byte> bitcode) = 0;
  virtual void request_stop(std::string reason) = 0;
  virtual cpu::InterruptProbeId add_interrupt_probe(cpu::InterruptProbe probe) = 0;
  virtual void remove_interrupt_probe(cpu::InterruptProbeId probe) = 0;
  // Null where there is none.
  virtual cpu::Cache* cache() const { return nullptr; }
  virtual cpu::Escort* escort() const { return nullptr; }

  // RAM's frames are numbered without a gap, for tables with a row for each.
  std::size_t frame_count() const { return memory().ram().size() / sva::kPageSize; }
  std::optional<std::size_t> frame_index(sva::Physical address) const {
    const emulator::Ram& ram = memory().ram();
    const cpu::Physical physical(address.value());
    return ram.contains(physical) ? std::optional(ram.frame_index(physical)) : std::nullopt;
  }

  bool read(sva::Physical address, std::span<std::byte> data) const final {
    return memory().peek(cpu::Physical(address.value()), data);
  }
};

std::unique_ptr<Hardware> hardware_of(emulator::Machine& machine);

}  // namespace monitors
