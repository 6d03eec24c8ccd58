#include "emulator/devices/pci_function.h"

#include <bit>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/bytes.h"

namespace emulator {
namespace {

constexpr std::uint8_t kCommand = 0x04;
constexpr std::uint8_t kCommandHigh = 0x05;
constexpr std::uint8_t kStatus = 0x06;
constexpr std::uint8_t kFirstBar = 0x10;
constexpr std::uint8_t kInterruptLine = 0x3c;
constexpr std::uint8_t kInterruptPin = 0x3d;

constexpr std::uint8_t kIoEnabled = 0x01;          // in kCommand
constexpr std::uint8_t kBusMaster = 0x04;          // in kCommand
constexpr std::uint8_t kInterruptDisabled = 0x04;  // in kCommandHigh
constexpr std::uint8_t kInterruptPending = 0x08;   // in kStatus
constexpr std::uint32_t kIoSpace = 0x01;           // in a BAR

}  // namespace

PciFunction::PciFunction(const Identity& identity) {
  preset(0x00, identity.vendor);
  preset(0x02, identity.device);
  preset(0x08, identity.class_and_revision);
  preset(0x2c, identity.subsystem_vendor);
  preset(0x2e, identity.subsystem);
}

void PciFunction::add_io_bar(unsigned index, unsigned size, PortBus::WideRead read,
                             PortBus::WideWrite write) {
  cpu::check(index < 6 && std::has_single_bit(size) && size >= 4 && size <= 256,
             "an I/O BAR is one of six, and takes 4 to 256 ports");
  const auto offset = static_cast<std::uint8_t>(kFirstBar + 4 * index);
  const std::uint32_t address_bits = ~(size - 1);
  preset(offset, kIoSpace);
  std::memcpy(&writable_[offset], &address_bits, sizeof address_bits);
  writable_[kCommand] |= kIoEnabled;
  io_bars_.push_back({offset, size, std::move(read), std::move(write)});
}

void PciFunction::add_interrupt_pin() {
  config_[kInterruptPin] = 1;
  writable_[kInterruptLine] = 0xff;
  writable_[kCommandHigh] |= kInterruptDisabled;
}

void PciFunction::add_bus_master() {
  writable_[kCommand] |= kBusMaster;
}

void PciFunction::on_config_write(std::function<void(std::uint8_t)> written) {
  written_ = std::move(written);
}

void PciFunction::set_interrupt(bool asserted) {
  config_[kStatus] = (config_[kStatus] & ~kInterruptPending) | (asserted ? kInterruptPending : 0);
  if (interrupt_changed_) {
    interrupt_changed_();
  }
}

bool PciFunction::is_bus_master() const {
  return (config_[kCommand] & kBusMaster) != 0;
}

bool PciFunction::dma_read(cpu::Physical address, std::span<std::byte> data) const {
  if (!dma_ || !is_bus_master()) {
    return false;
  }
  dma_->read(address, data);
  return true;
}

bool PciFunction::dma_write(cpu::Physical address, std::span<const std::byte> data) const {
  if (!dma_ || !is_bus_master()) {
    return false;
  }
  dma_->write(address, data);
  return true;
}

void PciFunction::write(std::uint8_t offset, std::uint8_t value) {
  config_[offset] = (config_[offset] & ~writable_[offset]) | (value & writable_[offset]);
  if (offset == kCommandHigh && interrupt_changed_) {
    interrupt_changed_();
  }
  if (written_) {
    written_(offset);
  }
}

std::uint32_t PciFunction::base_of(const IoBar& bar) const {
  std::uint32_t value = 0;
  std::memcpy(&value, &config_[bar.offset], sizeof value);
  return value & ~(bar.size - 1);
}

const PciFunction::IoBar* PciFunction::bar_at(std::uint16_t port) const {
  if ((config_[kCommand] & kIoEnabled) != 0) {
    for (const IoBar& bar : io_bars_) {
      if (base_of(bar) != 0 && base_of(bar) == (port & ~(bar.size - 1))) {
        return &bar;
      }
    }
  }
  return nullptr;
}

bool PciFunction::has_interrupt_pin() const {
  return config_[kInterruptPin] != 0;
}

bool PciFunction::drives_interrupt() const {
  return has_interrupt_pin() && (config_[kStatus] & kInterruptPending) != 0 &&
         (config_[kCommandHigh] & kInterruptDisabled) == 0;
}

void PciFunction::configure(std::uint16_t& next_port, std::uint8_t irq) {
  for (const IoBar& bar : io_bars_) {
    const auto base = static_cast<std::uint32_t>(round_up(next_port, bar.size));
    preset(bar.offset, base | kIoSpace);
    next_port = base + bar.size;
    config_[kCommand] |= kIoEnabled;
  }
  if (has_interrupt_pin()) {
    config_[kInterruptLine] = irq;
  }
}

}  // namespace emulator
