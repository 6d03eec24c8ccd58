// One PCI function: its configuration space, BARs, interrupts and DMA. A device owns one,
// describes it, attaches it to the PciBus, and visits it with the rest of its state.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/memory/dma.h"
#include "emulator/memory/memory_device.h"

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
  // A 32-bit BAR of whole pages, which answers likewise, between RAM and the I/O APIC.
  void add_memory_bar(unsigned index, std::uint32_t size, MemoryDevice& device);
  // Gives the offset of a new entry in the list of capabilities.
  std::uint8_t add_capability(std::uint8_t id, std::uint8_t size);
  // One message, to a 64-bit address.
  void add_msi();
  // Gives the function INTA#.
  void add_interrupt_pin();
  // Lets the guest enable bus mastering. The name is for reports.
  void add_bus_master(std::string name);
  // Called after each byte that the guest writes to the configuration space.
  void on_config_write(std::function<void(std::uint8_t offset)> written);

  // For the device, once attached.

  // Level-triggered. The level is part of this object's state, and may be repeated.
  void set_interrupt(bool asserted);
  // Sends the message if the guest has enabled MSI, and otherwise asserts the pin.
  void signal_interrupt(DmaJob job);
  bool is_bus_master() const;
  // As on Dma. Without bus mastering nothing moves, and a bus error shows in the status register.
  void begin(DmaJob job) const { dma_.value().begin(job); }
  [[nodiscard]] bool dma_read(DmaJob job, BusAddress address, std::span<std::byte> data);
  [[nodiscard]] bool dma_write(DmaJob job, BusAddress address, std::span<const std::byte> data);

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

  struct MemoryBar {
    std::uint8_t offset;
    std::uint32_t size;
    MemoryDevice* device;
  };

  template <typename T>
  T config_at(std::uint8_t offset) const {
    T value;
    std::memcpy(&value, &config_[offset], sizeof value);
    return value;
  }
  template <typename Bar>
  std::uint32_t base_of(const Bar& bar) const {
    return config_at<std::uint32_t>(bar.offset) & ~(bar.size - 1);
  }
  std::uint8_t add_bar(unsigned index, std::uint32_t size);
  const MemoryBar* bar_at(cpu::Physical address) const;
  const IoBar* bar_at(std::uint16_t port) const;
  bool note_outcome(bool completed);
  bool uses_msi() const;
  bool has_interrupt_pin() const;
  bool drives_interrupt() const;
  // What firmware does. Takes addresses from these upwards.
  void configure(std::uint16_t& next_port, cpu::Physical& next_memory, std::uint8_t irq);

  std::array<std::uint8_t, 256> config_ = {};
  std::array<std::uint8_t, 256> writable_ = {};
  std::vector<IoBar> io_bars_;
  std::vector<MemoryBar> memory_bars_;
  std::uint8_t next_capability_ = 0x40;
  std::uint8_t msi_ = 0;  // its capability's offset, if it has one
  std::string master_name_;
  std::function<void(std::uint8_t)> written_;
  std::function<void()> interrupt_changed_;
  std::optional<Dma> dma_;
};

}  // namespace emulator
