#include "emulator/devices/io_apic.h"

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

constexpr std::uint64_t kSelectOffset = 0x00;
constexpr std::uint64_t kWindowOffset = 0x10;
constexpr std::uint64_t kEndOfInterruptOffset = 0x40;

constexpr unsigned kIdRegister = 0;
constexpr unsigned kVersionRegister = 1;
constexpr unsigned kArbitrationRegister = 2;
constexpr unsigned kFirstEntryRegister = 0x10;
constexpr std::uint32_t kVersion = (IoApic::kPinCount - 1) << 16 | 0x20;

constexpr std::uint64_t kLogicalDestination = 1U << 11;
constexpr std::uint64_t kAwaitingEnd = 1U << 14;  // "remote IRR"
constexpr std::uint64_t kLevelTriggered = 1U << 15;
constexpr std::uint64_t kMasked = 1U << 16;
constexpr std::uint64_t kWritable = 0xffff0000'0001afff;

bool is_entry_register(unsigned index) {
  return index >= kFirstEntryRegister && index < kFirstEntryRegister + 2 * IoApic::kPinCount;
}

}  // namespace

IoApic::IoApic(const Dma& bus) : bus_(bus) {
  entries_.fill(kMasked);
}

void IoApic::set_pin(unsigned pin, bool asserted) {
  const std::uint32_t bit = 1U << pin;
  const bool rose = asserted && (asserted_ & bit) == 0;
  asserted_ = asserted ? asserted_ | bit : asserted_ & ~bit;
  if (rose && (entries_.at(pin) & (kLevelTriggered | kMasked)) == 0) {
    send(entries_[pin]);
  }
  serve_level(pin);
}

void IoApic::end_of_interrupt(std::uint8_t vector) {
  for (unsigned pin = 0; pin < kPinCount; ++pin) {
    if ((entries_[pin] & 0xff) == vector) {
      entries_[pin] &= ~kAwaitingEnd;
      serve_level(pin);
    }
  }
}

void IoApic::serve_level(unsigned pin) {
  std::uint64_t& entry = entries_[pin];
  if ((asserted_ >> pin & 1) != 0 &&
      (entry & (kLevelTriggered | kMasked | kAwaitingEnd)) == kLevelTriggered && send(entry)) {
    entry |= kAwaitingEnd;
  }
}

// With interrupt remapping, the destination and its mode are an index instead.
bool IoApic::send(std::uint64_t entry) {
  const std::uint64_t address =
      Msi::kWindow | entry >> 48 << 4 | (entry & kLogicalDestination) >> 9;
  return bus_.interrupt({.address = static_cast<std::uint32_t>(address),
                         .data = static_cast<std::uint32_t>(entry & (kLevelTriggered | 0x7ff))});
}

void IoApic::read_memory(std::uint64_t offset, std::span<std::byte> data) {
  std::uint32_t value = 0;
  if (offset == kSelectOffset) {
    value = selected_;
  } else if (offset == kWindowOffset) {
    value = read_selected();
  }
  std::ranges::fill(data, std::byte{0});
  std::memcpy(data.data(), &value, std::min(data.size(), sizeof value));
}

void IoApic::write_memory(std::uint64_t offset, std::span<const std::byte> data) {
  std::uint32_t value = 0;
  std::memcpy(&value, data.data(), std::min(data.size(), sizeof value));
  if (offset == kSelectOffset) {
    selected_ = static_cast<std::uint8_t>(value);
  } else if (offset == kWindowOffset && data.size() >= sizeof value) {
    write_selected(value);
  } else if (offset == kEndOfInterruptOffset) {
    end_of_interrupt(static_cast<std::uint8_t>(value));
  }
}

std::uint32_t IoApic::read_selected() const {
  if (is_entry_register(selected_)) {
    return static_cast<std::uint32_t>(entries_[(selected_ - kFirstEntryRegister) / 2] >>
                                      (selected_ % 2 * 32));
  }
  if (selected_ == kIdRegister || selected_ == kArbitrationRegister) {
    return id_;
  }
  return selected_ == kVersionRegister ? kVersion : 0;
}

void IoApic::write_selected(std::uint32_t value) {
  if (selected_ == kIdRegister) {
    id_ = value & 0x0f000000;
  } else if (is_entry_register(selected_)) {
    const unsigned pin = (selected_ - kFirstEntryRegister) / 2;
    const unsigned shift = selected_ % 2 * 32;
    const std::uint64_t changing = kWritable & std::uint64_t{0xffffffff} << shift;
    std::uint64_t& entry = entries_[pin];
    entry = (entry & ~changing) | (std::uint64_t{value} << shift & changing);
    // Kernels clear a stuck interrupt by making it edge-triggered for a moment.
    if ((entry & kLevelTriggered) == 0) {
      entry &= ~kAwaitingEnd;
    }
    serve_level(pin);
  }
}

void IoApic::visit(cpu::StateVisitor& visitor) {
  visitor.field("entries", entries_);
  visitor.field("asserted", asserted_);
  visitor.field("id", id_);
  visitor.field("selected", selected_);
}

}  // namespace emulator
