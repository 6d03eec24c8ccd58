// The PIIX3's IDE function in compatibility mode: two channels at their fixed ports, and a BAR for
// their DMA engines. It attaches itself to the PCI bus as function 1 of the PIIX3.
#pragma once

#include <array>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/ide/channel.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/pci_function.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"
#include "emulator/disks/disk.h"

namespace emulator {

class IdeController {
 public:
  static constexpr unsigned kPrimaryIrq = 14;
  static constexpr unsigned kSecondaryIrq = 15;

  // Primary master and slave, then secondary master and slave; null for no drive. An ISO image is
  // put in a CD drive. Their owner keeps the disks alive and visits them.
  using Disks = std::array<Disk*, 4>;

  IdeController(PortBus& ports, PciBus& pci, cpu::Clock& clock, InterruptLine primary,
                InterruptLine secondary, const Disks& disks);

  void visit(cpu::StateVisitor& visitor);

 private:
  std::uint32_t read_bus_masters(unsigned offset, unsigned size) const;
  void write_bus_masters(unsigned offset, unsigned size, std::uint32_t value);

  PciFunction function_;
  std::array<IdeChannel, 2> channels_;
};

}  // namespace emulator
