// PCI bus 0 behind configuration mechanism 1, with the i440FX host bridge in slot 0 and the PIIX3
// ISA bridge in slot 1, which steers the four PCI interrupt lines to ISA interrupts.
#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_function.h"
#include "emulator/devices/port_bus.h"
#include "emulator/memory/dma_gate.h"
#include "emulator/memory/memory_device.h"

namespace emulator {

class PciBus final : private MemoryDevice {
 public:
  // Told when the level that PCI drives on an ISA interrupt changes.
  using IsaInterrupts = std::function<void(unsigned irq, bool level)>;

  PciBus(PortBus& ports, DmaGate& dma, IsaInterrupts interrupts);

  // The function's owner keeps it alive and visits it.
  void attach(unsigned slot, unsigned function_number, PciFunction& function);
  // Assigns addresses and routes interrupts as firmware would, for a boot without any.
  void configure();

  // What answers for the memory BARs, once it is mapped from `first` on.
  MemoryDevice& memory_window(cpu::Physical first);
  bool is_behind_iommu() const { return dma_.has_iommu(); }
  PciFunction& host_bridge() { return host_bridge_; }

  void visit(cpu::StateVisitor& visitor);

 private:
  PciFunction* selected() const;
  std::uint8_t selected_offset(unsigned byte) const { return (address_ & 0xff) | byte; }
  std::uint32_t read_bar(std::uint16_t port, unsigned size);
  void write_bar(std::uint16_t port, unsigned size, std::uint32_t value);
  void read_memory(std::uint64_t offset, std::span<std::byte> data) override;
  void write_memory(std::uint64_t offset, std::span<const std::byte> data) override;
  void update_interrupts();

  DmaGate& dma_;
  cpu::Physical window_;
  IsaInterrupts interrupts_;
  PciFunction host_bridge_;
  PciFunction isa_bridge_;
  std::map<unsigned, PciFunction*> functions_;  // by bus, slot and function, as in `address_`
  std::uint32_t address_ = 0;
  std::uint16_t driven_irqs_ = 0;
};

}  // namespace emulator
