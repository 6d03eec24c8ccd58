// An I/O APIC with 24 pins and an end-of-interrupt register. Pins take "asserted", not a voltage,
// so the polarity bit is stored but changes nothing.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu-model/state_visitor.h"
#include "emulator/memory/dma.h"
#include "emulator/memory/memory_device.h"

namespace emulator {

class IoApic final : public MemoryDevice {
 public:
  static constexpr unsigned kPinCount = 24;

  explicit IoApic(const Dma& bus);

  void set_pin(unsigned pin, bool asserted);
  void end_of_interrupt(std::uint8_t vector);

  void read_memory(std::uint64_t offset, std::span<std::byte> data) override;
  void write_memory(std::uint64_t offset, std::span<const std::byte> data) override;

  void visit(cpu::StateVisitor& visitor);

 private:
  std::uint32_t read_selected() const;
  void write_selected(std::uint32_t value);
  bool send(std::uint64_t entry);
  void serve_level(unsigned pin);

  Dma bus_;
  std::array<std::uint64_t, kPinCount> entries_ = {};
  std::uint32_t asserted_ = 0;
  std::uint32_t id_ = 0;
  std::uint8_t selected_ = 0;
};

}  // namespace emulator
