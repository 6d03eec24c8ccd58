// PCI bus 0 behind configuration mechanism 1, with the i440FX host bridge in slot 0.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"

namespace emulator {

// One function's configuration space. It is read-only except where `allow_writes` says.
class PciFunction {
 public:
  struct Identity {
    std::uint16_t vendor;
    std::uint16_t device;
    std::uint32_t class_and_revision;
  };

  explicit PciFunction(const Identity& identity);

  void allow_writes(std::uint8_t offset, std::uint8_t bits) { writable_[offset] = bits; }
  std::uint8_t read(std::uint8_t offset) const { return config_[offset]; }
  void write(std::uint8_t offset, std::uint8_t value);

  void visit(cpu::StateVisitor& visitor) { visitor.field("config", config_); }

 private:
  std::array<std::uint8_t, 256> config_ = {};
  std::array<std::uint8_t, 256> writable_ = {};
};

class PciBus {
 public:
  explicit PciBus(PortBus& ports);

  // The function's owner keeps it alive and visits it.
  void attach(unsigned slot, unsigned function_number, PciFunction& function);

  void visit(cpu::StateVisitor& visitor);

 private:
  PciFunction* selected() const;
  std::uint8_t selected_offset(unsigned byte) const { return (address_ & 0xfc) + byte; }

  PciFunction host_bridge_;
  std::map<unsigned, PciFunction*> functions_;  // by bus, slot and function, as in `address_`
  std::uint32_t address_ = 0;
};

}  // namespace emulator
