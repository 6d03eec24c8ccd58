#include "emulator/devices/edu.h"

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

constexpr PciFunction::Identity kIdentity = {0x1234, 0x11e8, 0x00ff0010, 0x1af4, 0x1100};
constexpr std::uint32_t kBarSize = 1U << 20;

enum Register : std::uint8_t {
  kIdentification = 0x00,
  kLiveness = 0x04,
  kFactorial = 0x08,
  kStatus = 0x20,
  kInterruptCauses = 0x24,
  kRaise = 0x60,
  kAcknowledge = 0x64,
  kDmaRegisters = 0x80,
  kEnd = 0xa0,
};

constexpr std::uint32_t kComputing = 0x01;  // in kStatus
constexpr std::uint32_t kFactorialInterrupts = 0x80;

constexpr std::uint64_t kRunning = 1;  // in the DMA command
constexpr std::uint64_t kToMemory = 2;
constexpr std::uint64_t kTransferInterrupts = 4;

constexpr std::uint32_t kFactorialDone = 0x001;  // in kInterruptCauses
constexpr std::uint32_t kTransferDone = 0x100;

constexpr std::uint64_t kBufferAddress = 0x40000;
constexpr DmaJob kTransferJob{0};
constexpr DmaJob kInterruptJob{1};

bool is_register_access(std::uint64_t offset, std::size_t size) {
  return offset < kEnd && offset % size == 0 &&
         (size == 4 || (size == 8 && offset >= kDmaRegisters));
}

}  // namespace

Edu::Edu(PciBus& pci, unsigned slot, cpu::Clock& clock)
    : clock_(clock),
      factorial_timer_(clock.add_timer([this] { finish_factorial(); })),
      dma_timer_(clock.add_timer([this] { finish_transfer(); })),
      function_(kIdentity) {
  function_.add_memory_bar(0, kBarSize, *this);
  function_.add_interrupt_pin();
  function_.add_bus_master("edu");
  function_.add_msi();
  pci.attach(slot, 0, function_);
}

void Edu::read_memory(std::uint64_t offset, std::span<std::byte> data) {
  std::ranges::fill(data, std::byte{0xff});
  if (is_register_access(offset, data.size())) {
    const std::uint64_t value = read(offset);
    std::memcpy(data.data(), &value, data.size());
  }
}

void Edu::write_memory(std::uint64_t offset, std::span<const std::byte> data) {
  if (is_register_access(offset, data.size())) {
    std::uint64_t value = 0;
    std::memcpy(&value, data.data(), data.size());
    offset < kDmaRegisters ? write_control(offset, value) : write_dma(offset, value);
  }
}

std::uint64_t Edu::read(std::uint64_t offset) const {
  if (offset >= kDmaRegisters) {
    return state_.dma[(offset - kDmaRegisters) / 8] >> (offset % 8 * 8);
  }
  switch (offset) {
    case kIdentification:
      return 0x010000ed;
    case kLiveness:
      return state_.liveness;
    case kFactorial:
      return state_.factorial;
    case kStatus:
      return state_.status;
    case kInterruptCauses:
      return state_.interrupt_causes;
    default:
      return ~std::uint64_t{0};
  }
}

void Edu::write_control(std::uint64_t offset, std::uint32_t value) {
  if (offset == kLiveness) {
    state_.liveness = ~value;
  } else if (offset == kFactorial && (state_.status & kComputing) == 0) {
    state_.factorial = value;
    state_.status |= kComputing;
    function_.begin(kInterruptJob);
    clock_.arm(factorial_timer_, clock_.now() + kLatency);
  } else if (offset == kStatus) {
    state_.status = (state_.status & kComputing) | (value & kFactorialInterrupts);
  } else if (offset == kRaise) {
    function_.begin(kInterruptJob);
    interrupt(value);
  } else if (offset == kAcknowledge) {
    state_.interrupt_causes &= ~value;
    function_.set_interrupt(state_.interrupt_causes != 0);
  }
}

// A write to the lower half clears the upper, for drivers that know only QEMU's 28 bits.
void Edu::write_dma(std::uint64_t offset, std::uint64_t value) {
  const std::size_t index = (offset - kDmaRegisters) / 8;
  std::uint64_t& held = state_.dma[index];
  if (offset % 8 != 0) {
    value = value << 32 | (held & 0xffffffff);
  }
  if ((state_.dma[kCommand] & kRunning) != 0 || (index == kCommand && (value & kRunning) == 0)) {
    return;
  }
  held = value;
  if (index == kCommand) {
    function_.begin(kTransferJob);
    clock_.arm(dma_timer_, clock_.now() + kLatency);
  }
}

void Edu::finish_factorial() {
  std::uint32_t product = 1;
  // It wraps to zero within 64 factors.
  for (std::uint32_t factor = state_.factorial; factor > 1 && product != 0; --factor) {
    product *= factor;
  }
  state_.factorial = product;
  state_.status &= ~kComputing;
  if ((state_.status & kFactorialInterrupts) != 0) {
    interrupt(kFactorialDone);
  }
}

// The card has no register for errors, so a transfer that fails ends like any other. Only the PCI
// status tells.
void Edu::finish_transfer() {
  const auto [source, destination, count, command] = state_.dma;
  const bool to_memory = (command & kToMemory) != 0;
  const std::uint64_t offset = (to_memory ? source : destination) - kBufferAddress;
  if (offset <= buffer_.size() && count <= buffer_.size() - offset) {
    const auto bytes = std::span(buffer_).subspan(offset, count);
    static_cast<void>(to_memory ? function_.dma_write(kTransferJob, BusAddress(destination), bytes)
                                : function_.dma_read(kTransferJob, BusAddress(source), bytes));
  }
  state_.dma[kCommand] &= ~kRunning;
  if ((command & kTransferInterrupts) != 0) {
    state_.interrupt_causes |= kTransferDone;
    function_.signal_interrupt(kTransferJob);
  }
}

void Edu::interrupt(std::uint32_t causes) {
  state_.interrupt_causes |= causes;
  if (state_.interrupt_causes != 0) {
    function_.signal_interrupt(kInterruptJob);
  }
}

void Edu::visit(cpu::StateVisitor& visitor) {
  function_.visit(visitor);
  visitor.field("edu", state_);
  visitor.field("buffer", buffer_);
}

}  // namespace emulator
