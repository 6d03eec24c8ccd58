#include "emulator/devices/pci_bus.h"

#include <cstring>

#include "cpu-model/check.h"
#include "emulator/devices/wiring.h"

namespace emulator {
namespace {

constexpr std::uint32_t kEnable = 0x80000000;
constexpr std::uint32_t kAddressBits = kEnable | 0x00fffffc;
constexpr PciFunction::Identity kI440fx = {0x8086, 0x1237, 0x06000002};

}  // namespace

PciFunction::PciFunction(const Identity& identity) {
  std::memcpy(config_.data(), &identity.vendor, sizeof identity.vendor);
  std::memcpy(&config_[2], &identity.device, sizeof identity.device);
  std::memcpy(&config_[8], &identity.class_and_revision, sizeof identity.class_and_revision);
}

void PciFunction::write(std::uint8_t offset, std::uint8_t value) {
  config_[offset] = (config_[offset] & ~writable_[offset]) | (value & writable_[offset]);
}

PciBus::PciBus(PortBus& ports) : host_bridge_(kI440fx) {
  constexpr std::uint8_t kLatencyTimer = 0x0d;
  host_bridge_.allow_writes(kLatencyTimer, 0xf8);
  attach(0, 0, host_bridge_);

  // Only a whole double word reaches the address register.
  ports.map_wide(
      kPciAddressPort, 1, [this](unsigned, unsigned size) { return size == 4 ? address_ : ~0U; },
      [this](unsigned, unsigned size, std::uint32_t value) {
        if (size == 4) {
          address_ = value & kAddressBits;
        }
      });
  ports.map(
      kPciAddressPort + 4, 4,
      [this](unsigned byte) -> std::uint8_t {
        const PciFunction* function = selected();
        return function != nullptr ? function->read(selected_offset(byte)) : 0xff;
      },
      [this](unsigned byte, std::uint8_t value) {
        if (PciFunction* function = selected()) {
          function->write(selected_offset(byte), value);
        }
      });
}

void PciBus::attach(unsigned slot, unsigned function_number, PciFunction& function) {
  const bool added = functions_.emplace(slot << 3 | function_number, &function).second;
  cpu::check(added, "a PCI address has one function");
}

PciFunction* PciBus::selected() const {
  const auto found = functions_.find(address_ >> 8 & 0xffff);
  return (address_ & kEnable) != 0 && found != functions_.end() ? found->second : nullptr;
}

void PciBus::visit(cpu::StateVisitor& visitor) {
  visitor.field("address", address_);
  host_bridge_.visit(visitor);
}

}  // namespace emulator
