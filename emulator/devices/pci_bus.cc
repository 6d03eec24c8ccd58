#include "emulator/devices/pci_bus.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/devices/wiring.h"

namespace emulator {
namespace {

constexpr std::uint32_t kEnable = 0x80000000;
// The chipset drops the two lowest, but QEMU does not, and programs written for it count on them.
constexpr std::uint32_t kAddressBits = kEnable | 0x00ffffff;
constexpr PciFunction::Identity kI440fx = {0x8086, 0x1237, 0x06000002};
constexpr PciFunction::Identity kPiix3 = {0x8086, 0x7000, 0x06010000};

constexpr std::uint8_t kCommand = 0x04;
constexpr std::uint8_t kLatencyTimer = 0x0d;
constexpr std::uint8_t kHeaderType = 0x0e;
constexpr std::uint8_t kAlwaysEnabled = 0x07;
constexpr std::uint8_t kManyFunctions = 0x80;
constexpr std::uint8_t kLinkDisabled = 0x80;
constexpr std::uint16_t kSteerableIrqs = 0xdef8;  // all but 0, 1, 2, 8 and 13

}  // namespace

PciBus::PciBus(PortBus& ports, DmaGate& dma, IsaInterrupts interrupts)
    : dma_(dma), interrupts_(std::move(interrupts)), host_bridge_(kI440fx), isa_bridge_(kPiix3) {
  host_bridge_.allow_writes(kLatencyTimer, 0xf8);
  attach(0, 0, host_bridge_);

  isa_bridge_.preset(kCommand, kAlwaysEnabled);
  isa_bridge_.preset(kHeaderType, kManyFunctions);
  for (unsigned link = 0; link < kPciLinkIrqs.size(); ++link) {
    isa_bridge_.preset(kPciLinkRegister + link, kLinkDisabled);
    isa_bridge_.allow_writes(kPciLinkRegister + link, kLinkDisabled | 0x0f);
  }
  isa_bridge_.on_config_write([this](std::uint8_t) { update_interrupts(); });
  attach(kPiixSlot, 0, isa_bridge_);

  ports.map_unclaimed(
      [this](unsigned port, unsigned size) { return read_bar(port, size); },
      [this](unsigned port, unsigned size, std::uint32_t value) { write_bar(port, size, value); });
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
  if (!function.master_name_.empty()) {
    function.dma_ =
        dma_.attach(static_cast<DeviceId>(slot << 3 | function_number),
                    fmt::format("{} 00:{:02x}.{}", function.master_name_, slot, function_number));
  }
  function.interrupt_changed_ = [this] { update_interrupts(); };
}

void PciBus::configure() {
  for (unsigned link = 0; link < kPciLinkIrqs.size(); ++link) {
    isa_bridge_.write(kPciLinkRegister + link, kPciLinkIrqs[link]);
  }
  std::uint16_t next_port = kFirstPciPort;
  cpu::Physical next_memory = kFirstPciMemory;
  for (const auto& [address, function] : functions_) {
    function->configure(next_port, next_memory, kPciLinkIrqs[pci_link_of(address >> 3)]);
  }
}

std::uint32_t PciBus::read_bar(std::uint16_t port, unsigned size) {
  for (const auto& [address, function] : functions_) {
    if (const auto* bar = function->bar_at(port)) {
      return bar->read(port - function->base_of(*bar), size);
    }
  }
  return ~0U;
}

void PciBus::write_bar(std::uint16_t port, unsigned size, std::uint32_t value) {
  for (const auto& [address, function] : functions_) {
    if (const auto* bar = function->bar_at(port)) {
      bar->write(port - function->base_of(*bar), size, value);
      return;
    }
  }
}

MemoryDevice& PciBus::memory_window(cpu::Physical first) {
  window_ = first;
  return *this;
}

void PciBus::read_memory(std::uint64_t offset, std::span<std::byte> data) {
  for (const auto& [address, function] : functions_) {
    if (const auto* bar = function->bar_at(window_ + offset)) {
      return bar->device->read_memory((window_ + offset).value() % bar->size, data);
    }
  }
  std::ranges::fill(data, std::byte{0xff});
}

void PciBus::write_memory(std::uint64_t offset, std::span<const std::byte> data) {
  for (const auto& [address, function] : functions_) {
    if (const auto* bar = function->bar_at(window_ + offset)) {
      return bar->device->write_memory((window_ + offset).value() % bar->size, data);
    }
  }
}

void PciBus::update_interrupts() {
  std::uint16_t driven = 0;
  for (const auto& [address, function] : functions_) {
    const std::uint8_t route = isa_bridge_.read(kPciLinkRegister + pci_link_of(address >> 3));
    if (function->drives_interrupt() && (route & kLinkDisabled) == 0) {
      driven |= (1U << route) & kSteerableIrqs;
    }
  }
  const unsigned changed = std::exchange(driven_irqs_, driven) ^ driven;
  for (unsigned irq = 0; changed >> irq != 0; ++irq) {
    if ((changed >> irq & 1) != 0) {
      interrupts_(irq, (driven >> irq & 1) != 0);
    }
  }
}

PciFunction* PciBus::selected() const {
  const auto found = functions_.find(address_ >> 8 & 0xffff);
  return (address_ & kEnable) != 0 && found != functions_.end() ? found->second : nullptr;
}

void PciBus::visit(cpu::StateVisitor& visitor) {
  visitor.field("address", address_);
  visitor.field("driven_irqs", driven_irqs_);
  host_bridge_.visit(visitor);
  isa_bridge_.visit(visitor);
}

}  // namespace emulator
