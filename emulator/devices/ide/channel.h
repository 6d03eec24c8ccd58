// One IDE cable: its ports, its interrupt, its DMA engine, and up to two drives.
//
// With no drive, every register floats at all ones. An absent drive beside a present one reads as
// zeros. Drivers take either for absence without waiting.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/ide/bus_master.h"
#include "emulator/devices/ide/drive.h"
#include "emulator/devices/pci_function.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class IdeChannel {
 public:
  // How long a drive is busy before each block of data, and before a command's end.
  static constexpr cpu::Time kLatency{2'000};

  // Master and slave. Either may be null.
  using Drives = std::array<std::unique_ptr<IdeDrive>, 2>;

  IdeChannel(PortBus& ports, std::uint16_t first_port, cpu::Clock& clock, PciFunction& function,
             InterruptLine interrupt, Drives drives);
  IdeChannel(const IdeChannel&) = delete;
  IdeChannel& operator=(const IdeChannel&) = delete;

  std::uint8_t read_bus_master(unsigned offset) const { return bus_master_.read(offset); }
  void write_bus_master(unsigned offset, std::uint8_t value);
  // Brings the interrupt and the timer up to date, after anything that may have unblocked work.
  void settle();

  void visit(cpu::StateVisitor& visitor);

 private:
  struct State {
    std::uint8_t selected = 0;
    std::uint8_t control = 0;
    bool interrupt_level = false;
    bool timer_armed = false;
  };

  IdeDrive* selected() const { return drives_[state_.selected].get(); }
  std::uint32_t read_data(unsigned size);
  void write_data(unsigned size, std::uint32_t value);
  void advance(IdeDrive& drive, std::size_t bytes);
  std::uint8_t read_register(IdeDrive::Register which);
  void write_register(IdeDrive::Register which, std::uint8_t value);
  std::uint8_t status() const;
  std::uint8_t undriven() const;
  void write_control(std::uint8_t value);
  bool dma_can_move() const;
  void work();

  cpu::Clock& clock_;
  cpu::TimerId timer_;
  InterruptLine interrupt_;
  Drives drives_;
  BusMaster bus_master_;
  State state_;
};

}  // namespace emulator
