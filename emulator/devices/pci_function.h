// One PCI function: its configuration space, I/O BARs, interrupt pin and DMA. A device owns one,
// describes it, attaches it to the PciBus, and visits it with the rest of its state.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/dma.h"
#include "emulator/devices/port_bus.h"

namespace emulator {

class PciFunction {
 public:
  struct Identity {
    std::uint16_t vendor;
    std::uint16_t device;
    std::uint32_t class_and_revision;
    std::uint16_t subsystem_vendor = 0;
    std::uint16_t subsystem = 0;
  };

  explicit PciFunction(const Identity& identity);
  PciFunction(const PciFunction&) = delete;
  PciFunction& operator=(const PciFunction&) = delete;

  // Describing the function. Its configuration space is zero and read-only unless these say so.

  template <typename T>
  void preset(std::uint8_t offset, T value) {
    std::memcpy(&config_[offset], &value, sizeof value);
  }
  void allow_writes(std::uint8_t offset, std::uint8_t bits) { writable_[offset] = bits; }
  // `size` is a power of two from 4 to 256. The guest may size and move the BAR, which answers
  // while the command register enables I/O, and only on ports that no fixed device has. An access
  // starts inside the BAR, but may be unaligned and end beyond it.
  void add_io_bar(unsigned index, unsigned size, PortBus::WideRead read, PortBus::WideWrite write);
  // Gives the function INTA#.
  void add_interrupt_pin();
  // Lets the guest enable bus mastering.
  void add_bus_master();
  // Called after each byte that the guest writes to the configuration space.
  void on_config_write(std::function<void(std::uint8_t offset)> written);

  // For the device, once attached.

  // Level-triggered. The level is part of this object's state, and may be repeated.
  void set_interrupt(bool asserted);
  bool is_bus_master() const;
  // Any address and size are safe. Without bus mastering these give false and move nothing.
  bool dma_read(cpu::Physical address, std::span<std::byte> data) const;
  bool dma_write(cpu::Physical address, std::span<const std::byte> data) const;

  // The configuration space, as the guest reaches it.
  std::uint8_t read(std::uint8_t offset) const { return config_[offset]; }
  void write(std::uint8_t offset, std::uint8_t value);

  void visit(cpu::StateVisitor& visitor) { visitor.field("config", config_); }

 private:
  friend class PciBus;

  struct IoBar {
    std::uint8_t offset;  // in the configuration space
    unsigned size;
    PortBus::WideRead read;
    PortBus::WideWrite write;
  };

  std::uint32_t base_of(const IoBar& bar) const;
  const IoBar* bar_at(std::uint16_t port) const;
  bool has_interrupt_pin() const;
  bool drives_interrupt() const;
  // What firmware does. Takes ports from `next_port` upwards.
  void configure(std::uint16_t& next_port, std::uint8_t irq);

  std::array<std::uint8_t, 256> config_ = {};
  std::array<std::uint8_t, 256> writable_ = {};
  std::vector<IoBar> io_bars_;
  std::function<void(std::uint8_t)> written_;
  std::function<void()> interrupt_changed_;
  std::optional<Dma> dma_;
};

}  // namespace emulator
