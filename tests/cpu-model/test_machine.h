// Processors on a flat fake bus, already in 64-bit mode, for tests that run a few bytes of code.
//
// The first 8 MiB are mapped to themselves with 4 KiB pages that both privilege levels may read,
// write and run. Any fault or interrupt halts the CPU in ring 0, with the hardware's frame on the
// stack; so does HLT in user mode, by way of #GP.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/processors.h"

namespace cpu::test {

using Bytes = std::vector<std::uint8_t>;

enum class Way : std::uint8_t { kInterpreted, kStitched, kInRegions, kInLockstep };

// Compiles each block at its second run, and waits for the result.
EngineOptions eager(Way way);
EngineOptions eager(Engine engine);  // the JIT with regions only

class TestMachine : public Bus, public Clock {
 public:
  static constexpr std::uint64_t kMemorySize = 8 << 20;
  // All below this belongs to the harness.
  static constexpr std::uint64_t kCode = 0x100000;
  static constexpr std::uint64_t kData = 0x200000;
  static constexpr std::uint64_t kStackTop = 0x400000;

  explicit TestMachine(const EngineOptions& engine, std::string_view model = kDefaultModel);
  explicit TestMachine(const ProcessorOptions& options);

  // Memory, behind the guest's back. Decoded code is dropped as needed.
  void store(std::uint64_t address, std::span<const std::uint8_t> bytes);
  void store64(std::uint64_t address, std::uint64_t value);
  Bytes load(std::uint64_t address, std::size_t size) const;
  std::uint64_t load64(std::uint64_t address) const;
  static std::uint64_t page_table_entry_of(std::uint64_t address);

  // Restarts the CPU at `address` with RSP at kStackTop, the other registers zero, interrupts off,
  // and SSE and AVX on. Vector registers keep their values. Can be called again after a halt.
  void start(std::uint64_t address, Privilege privilege = Privilege::kKernel);
  // Says whether the CPU halted within that many steps.
  bool run(Steps most = 10'000'000);

  Processors& processors() { return *processors_; }
  Registers registers() const { return processors_->registers(0); }
  // Of the fault that halted the CPU.
  std::optional<unsigned> fault_vector() const;
  // Every field of the processor's state by name and order, for exact comparisons.
  std::map<std::string, Bytes> state();

  // Frames for which this says true get no direct access.
  std::function<bool(Physical frame, Access access)> watched;
  // Sees each write that comes by the bus, and says whether it may land.
  std::function<bool(const Requester& who, Physical address)> on_write;

  std::byte* direct(Physical frame, Access access) override;
  std::span<const std::byte> ram_from(Physical address) const override {
    return memory_.subspan(std::min(address.value(), kMemorySize));
  }
  void read(const Requester& who, Physical address, std::span<std::byte> data) override;
  void write(const Requester& who, Physical address, std::span<const std::byte> data) override;
  std::uint32_t read_port(std::uint16_t /*port*/, unsigned /*size*/) override { return ~0U; }
  void write_port(std::uint16_t /*port*/, unsigned /*size*/, std::uint32_t /*value*/) override {}
  std::uint8_t acknowledge_interrupt() override { return 0; }
  void end_of_interrupt(std::uint8_t /*vector*/) override {}
  std::uint8_t random_byte() override { return ++random_; }
  void triple_fault(CpuIndex cpu) override;
  void unsupported(CpuIndex cpu, std::string_view what_the_guest_did) override;

  Time now() const override { return Time(processors_->position()); }
  TimerId add_timer(std::function<void()> /*expired*/) override { return {}; }
  void arm(TimerId /*timer*/, Time /*when*/) override {}
  void disarm(TimerId /*timer*/) override {}

 private:
  void build_tables();

  struct alignas(kPageSize) Frame {
    std::array<std::byte, kPageSize> bytes;
  };
  std::vector<Frame> frames_;
  std::span<std::byte> memory_;
  std::unique_ptr<Processors> processors_;
  std::uint8_t random_ = 0;
};

}  // namespace cpu::test
