#include "emulator/devices/pci_function.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/bytes.h"

namespace emulator {
namespace {

constexpr std::uint8_t kCommand = 0x04;
constexpr std::uint8_t kCommandHigh = 0x05;
constexpr std::uint8_t kStatus = 0x06;
constexpr std::uint8_t kStatusHigh = 0x07;
constexpr std::uint8_t kFirstBar = 0x10;
constexpr std::uint8_t kCapabilities = 0x34;
constexpr std::uint8_t kInterruptLine = 0x3c;
constexpr std::uint8_t kInterruptPin = 0x3d;

constexpr std::uint8_t kIoEnabled = 0x01;          // in kCommand
constexpr std::uint8_t kMemoryEnabled = 0x02;      // in kCommand
constexpr std::uint8_t kBusMaster = 0x04;          // in kCommand
constexpr std::uint8_t kInterruptDisabled = 0x04;  // in kCommandHigh
constexpr std::uint8_t kInterruptPending = 0x08;   // in kStatus
constexpr std::uint8_t kHasCapabilities = 0x10;    // in kStatus
constexpr std::uint8_t kMasterAborted = 0x20;      // in kStatusHigh
constexpr std::uint32_t kIoSpace = 0x01;           // in a BAR

// From the start of the capability.
enum MsiRegister : std::uint8_t { kMsiControl = 2, kMsiAddress = 4, kMsiData = 12, kMsiEnd = 14 };
constexpr std::uint8_t kMsiEnabled = 0x01;
constexpr std::uint8_t kMsiHas64Bits = 0x80;

}  // namespace

PciFunction::PciFunction(const Identity& identity) {
  preset(0x00, identity.vendor);
  preset(0x02, identity.device);
  preset(0x08, identity.class_and_revision);
  preset(0x2c, identity.subsystem_vendor);
  preset(0x2e, identity.subsystem);
}

std::uint8_t PciFunction::add_bar(unsigned index, std::uint32_t size) {
  cpu::check(index < 6 && std::has_single_bit(size), "a BAR is one of six, and a power of two");
  const auto offset = static_cast<std::uint8_t>(kFirstBar + 4 * index);
  const std::uint32_t address_bits = ~(size - 1);
  std::memcpy(&writable_[offset], &address_bits, sizeof address_bits);
  return offset;
}

void PciFunction::add_io_bar(unsigned index, unsigned size, PortBus::WideRead read,
                             PortBus::WideWrite write) {
  cpu::check(size >= 4 && size <= 256, "an I/O BAR takes 4 to 256 ports");
  const std::uint8_t offset = add_bar(index, size);
  preset(offset, kIoSpace);
  writable_[kCommand] |= kIoEnabled;
  io_bars_.push_back({offset, size, std::move(read), std::move(write)});
}

void PciFunction::add_memory_bar(unsigned index, std::uint32_t size, MemoryDevice& device) {
  cpu::check(size >= cpu::kPageSize, "a memory BAR takes whole pages");
  writable_[kCommand] |= kMemoryEnabled;
  memory_bars_.push_back({add_bar(index, size), size, &device});
}

std::uint8_t PciFunction::add_capability(std::uint8_t id, std::uint8_t size) {
  const std::uint8_t offset = std::exchange(next_capability_, round_up(next_capability_ + size, 4));
  config_[offset] = id;
  config_[offset + 1] = std::exchange(config_[kCapabilities], offset);
  config_[kStatus] |= kHasCapabilities;
  return offset;
}

void PciFunction::add_msi() {
  constexpr std::uint8_t kId = 0x05;
  msi_ = add_capability(kId, kMsiEnd);
  config_[msi_ + kMsiControl] = kMsiHas64Bits;
  writable_[msi_ + kMsiControl] = kMsiEnabled;
  std::fill(&writable_[msi_ + kMsiAddress], &writable_[msi_ + kMsiEnd], 0xff);
  writable_[msi_ + kMsiAddress] = 0xfc;
}

void PciFunction::add_interrupt_pin() {
  config_[kInterruptPin] = 1;
  writable_[kInterruptLine] = 0xff;
  writable_[kCommandHigh] |= kInterruptDisabled;
}

void PciFunction::add_bus_master(std::string name) {
  master_name_ = std::move(name);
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

// The message is a write like any other, and goes wherever its address leads.
void PciFunction::signal_interrupt(DmaJob job) {
  if (!uses_msi()) {
    return set_interrupt(true);
  }
  const std::uint32_t data = config_at<std::uint16_t>(msi_ + kMsiData);
  static_cast<void>(dma_write(job, config_at<BusAddress>(msi_ + kMsiAddress), bytes_of(data)));
}

bool PciFunction::uses_msi() const {
  return msi_ != 0 && (config_[msi_ + kMsiControl] & kMsiEnabled) != 0;
}

bool PciFunction::is_bus_master() const {
  return (config_[kCommand] & kBusMaster) != 0;
}

bool PciFunction::dma_read(DmaJob job, BusAddress address, std::span<std::byte> data) {
  return is_bus_master() && note_outcome(dma_.value().read(job, address, data));
}

bool PciFunction::dma_write(DmaJob job, BusAddress address, std::span<const std::byte> data) {
  return is_bus_master() && note_outcome(dma_.value().write(job, address, data));
}

bool PciFunction::note_outcome(bool completed) {
  config_[kStatusHigh] |= completed ? 0 : kMasterAborted;
  return completed;
}

void PciFunction::write(std::uint8_t offset, std::uint8_t value) {
  config_[offset] = (config_[offset] & ~writable_[offset]) | (value & writable_[offset]);
  if (offset == kStatusHigh) {
    config_[offset] &= ~(value & kMasterAborted);
  }
  if ((offset == kCommandHigh || (msi_ != 0 && offset == msi_ + kMsiControl)) &&
      interrupt_changed_) {
    interrupt_changed_();
  }
  if (written_) {
    written_(offset);
  }
}

const PciFunction::MemoryBar* PciFunction::bar_at(cpu::Physical address) const {
  if ((config_[kCommand] & kMemoryEnabled) != 0) {
    for (const MemoryBar& bar : memory_bars_) {
      if (address.value() - base_of(bar) < bar.size) {
        return &bar;
      }
    }
  }
  return nullptr;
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
         (config_[kCommandHigh] & kInterruptDisabled) == 0 && !uses_msi();
}

void PciFunction::configure(std::uint16_t& next_port, cpu::Physical& next_memory,
                            std::uint8_t irq) {
  for (const IoBar& bar : io_bars_) {
    const auto base = static_cast<std::uint32_t>(round_up(next_port, bar.size));
    preset(bar.offset, base | kIoSpace);
    next_port = base + bar.size;
    config_[kCommand] |= kIoEnabled;
  }
  for (const MemoryBar& bar : memory_bars_) {
    const auto base = static_cast<std::uint32_t>(round_up(next_memory.value(), bar.size));
    preset(bar.offset, base);
    next_memory = cpu::Physical(base) + bar.size;
    config_[kCommand] |= kMemoryEnabled;
  }
  if (has_interrupt_pin()) {
    config_[kInterruptLine] = irq;
  }
}

}  // namespace emulator
