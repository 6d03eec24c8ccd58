#include "emulator/devices/board.h"

namespace emulator {

Board::Board(MemoryGate& memory, cpu::Clock& clock, std::chrono::sys_seconds start_time,
             const Connections& connections, bool has_iommu)
    : dma_(memory, connections.deliver),
      pic_(ports_, connections.pic_output),
      io_apic_(dma_.attach(kIoApicId, "the I/O APIC")),
      pit_(ports_, clock, isa_line(kTimerIrq)),
      rtc_(ports_, clock, isa_line(kRtcIrq), start_time),
      serial_(ports_, kSerialPort, clock, isa_line(kSerialIrq), connections.serial_output),
      keyboard_(ports_, isa_line(kKeyboardIrq), connections.power),
      screen_(ports_, memory),
      acpi_(ports_, clock, isa_line(kAcpiIrq), connections.power),
      reset_(ports_, connections.power),
      pci_(ports_, dma_, [this](unsigned irq, bool level) { isa_line(irq)(level); }) {
  memory.map({kIoApicAddress, cpu::kPageSize}, io_apic_);
  const cpu::Physical low_ram_end = memory.ram().ranges().front().end();
  memory.map({low_ram_end, kIoApicAddress - low_ram_end}, pci_.memory_window(low_ram_end));
  if (has_iommu) {
    memory.map({kIommuAddress, cpu::kPageSize}, iommu_.emplace(dma_));
  }
}

InterruptLine Board::isa_line(unsigned irq) {
  return [this, irq](bool level) {
    pic_.set_irq(irq, level);
    io_apic_.set_pin(irq == kTimerIrq ? kTimerIoApicPin : irq, level);
  };
}

void Board::add_sections(Sections& sections) {
  sections.add_component("pic", pic_);
  sections.add_component("io-apic", io_apic_);
  sections.add_component("pit", pit_);
  sections.add_component("rtc", rtc_);
  sections.add_component("serial", serial_);
  sections.add_component("keyboard", keyboard_);
  sections.add_component("screen", screen_);
  sections.add_component("acpi", acpi_);
  sections.add_component("reset", reset_);
  sections.add_component("pci", pci_);
  if (iommu_) {
    sections.add_component("iommu", *iommu_);
  }
}

}  // namespace emulator
