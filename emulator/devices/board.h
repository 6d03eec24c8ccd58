// The motherboard: every device, and the wires between them. A new device is added here.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "cpu-model/clock.h"
#include "emulator/devices/acpi_power.h"
#include "emulator/devices/io_apic.h"
#include "emulator/devices/keyboard.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/pic.h"
#include "emulator/devices/pit.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/reset_ports.h"
#include "emulator/devices/rtc.h"
#include "emulator/devices/uart.h"
#include "emulator/devices/vga_text.h"
#include "emulator/devices/vtd/unit.h"
#include "emulator/devices/wiring.h"
#include "emulator/memory/dma_gate.h"
#include "emulator/memory/gate.h"
#include "emulator/state/sections.h"

namespace emulator {

class Board {
 public:
  // None is called while the board is built.
  struct Connections {
    InterruptLine pic_output;
    DmaGate::Deliver deliver;
    std::function<void(char)> serial_output;
    PowerSwitch power;
  };

  Board(MemoryGate& memory, cpu::Clock& clock, std::chrono::sys_seconds start_time,
        const Connections& connections, bool has_iommu = false);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;

  DmaGate& dma() { return dma_; }
  PortBus& ports() { return ports_; }
  Pic& pic() { return pic_; }
  IoApic& io_apic() { return io_apic_; }
  Uart& serial() { return serial_; }
  Keyboard& keyboard() { return keyboard_; }
  VgaText& screen() { return screen_; }
  Rtc& rtc() { return rtc_; }
  PciBus& pci() { return pci_; }
  InterruptLine isa_line(unsigned irq);

  void add_sections(Sections& sections);

 private:
  DmaGate dma_;
  std::optional<vtd::Unit> iommu_;
  PortBus ports_;
  Pic pic_;
  IoApic io_apic_;
  Pit pit_;
  Rtc rtc_;
  Uart serial_;
  Keyboard keyboard_;
  VgaText screen_;
  AcpiPower acpi_;
  ResetPorts reset_;
  PciBus pci_;
};

}  // namespace emulator
