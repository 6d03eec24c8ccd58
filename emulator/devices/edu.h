// QEMU's "edu" card, for tests and for teaching: a factorial unit, an interrupt by INTx or MSI, and
// a DMA engine that copies to and from a buffer of its own. Unlike QEMU's, it masks no address.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/pci_function.h"
#include "emulator/memory/memory_device.h"

namespace emulator {

class Edu final : private MemoryDevice {
 public:
  // Of a factorial, and of a transfer.
  static constexpr cpu::Time kLatency{5'000};

  // Attaches itself as function 0 of the slot.
  Edu(PciBus& pci, unsigned slot, cpu::Clock& clock);
  Edu(const Edu&) = delete;
  Edu& operator=(const Edu&) = delete;

  void visit(cpu::StateVisitor& visitor);

 private:
  enum DmaRegister : std::uint8_t { kSource, kDestination, kCount, kCommand };
  struct State {
    std::array<std::uint64_t, 4> dma = {};  // by DmaRegister
    std::uint32_t liveness = 0;
    std::uint32_t factorial = 0;
    std::uint32_t status = 0;
    std::uint32_t interrupt_causes = 0;
  };

  void read_memory(std::uint64_t offset, std::span<std::byte> data) override;
  void write_memory(std::uint64_t offset, std::span<const std::byte> data) override;
  std::uint64_t read(std::uint64_t offset) const;
  void write_control(std::uint64_t offset, std::uint32_t value);
  void write_dma(std::uint64_t offset, std::uint64_t value);
  void finish_factorial();
  void finish_transfer();
  void interrupt(std::uint32_t causes);

  cpu::Clock& clock_;
  cpu::TimerId factorial_timer_;
  cpu::TimerId dma_timer_;
  PciFunction function_;
  State state_;
  std::array<std::byte, 4096> buffer_ = {};
};

}  // namespace emulator
