#include "emulator/devices/ide/channel.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace emulator {
namespace {

using Phase = IdeDrive::Phase;

constexpr std::uint16_t kControlPortDistance = 0x206;
constexpr std::uint8_t kSelectSlave = 0x10;

constexpr std::uint8_t kInterruptDisabled = 0x02;
constexpr std::uint8_t kSoftReset = 0x04;
constexpr std::uint8_t kHighOrderBytes = 0x80;

// The cable is a word wide, so even a byte access uses up two.
std::size_t bytes_on_cable(IdeDrive& drive, unsigned size) {
  return std::min<std::size_t>(std::max(size, 2U), drive.window().size());
}

}  // namespace

IdeChannel::IdeChannel(PortBus& ports, std::uint16_t first_port, cpu::Clock& clock,
                       PciFunction& function, InterruptLine interrupt, Drives drives)
    : clock_(clock),
      timer_(clock.add_timer([this] { work(); })),
      interrupt_(std::move(interrupt)),
      drives_(std::move(drives)),
      bus_master_(function, DmaJob{first_port}) {
  ports.map_wide(
      first_port, 1, [this](unsigned, unsigned size) { return read_data(size); },
      [this](unsigned, unsigned size, std::uint32_t value) { write_data(size, value); });
  ports.map(
      first_port + 1, IdeDrive::kCommand,
      [this](unsigned offset) {
        return read_register(static_cast<IdeDrive::Register>(offset + 1));
      },
      [this](unsigned offset, std::uint8_t value) {
        write_register(static_cast<IdeDrive::Register>(offset + 1), value);
      });
  ports.map(
      first_port + kControlPortDistance, 1, [this](unsigned) { return status(); },
      [this](unsigned, std::uint8_t value) { write_control(value); });
}

std::uint32_t IdeChannel::read_data(unsigned size) {
  IdeDrive* drive = selected();
  if (drive == nullptr || drive->phase() != Phase::kPioIn) {
    return undriven() * 0x01010101U;
  }
  std::uint32_t value = 0;
  const std::size_t bytes = bytes_on_cable(*drive, size);
  std::memcpy(&value, drive->window().data(), bytes);
  advance(*drive, bytes);
  return value;
}

void IdeChannel::write_data(unsigned size, std::uint32_t value) {
  if (IdeDrive* drive = selected(); drive != nullptr && drive->phase() == Phase::kPioOut) {
    const std::size_t bytes = bytes_on_cable(*drive, size);
    std::memcpy(drive->window().data(), &value, bytes);
    advance(*drive, bytes);
  }
}

void IdeChannel::advance(IdeDrive& drive, std::size_t bytes) {
  drive.advance(bytes);
  if (drive.has_work()) {
    settle();
  }
}

std::uint8_t IdeChannel::read_register(IdeDrive::Register which) {
  IdeDrive* drive = selected();
  if (drive == nullptr) {
    return undriven();
  }
  if (which == IdeDrive::kCommand) {
    drive->acknowledge_interrupt();
    settle();
    return drive->status();
  }
  const std::uint8_t value = drive->read(which, (state_.control & kHighOrderBytes) != 0);
  return which == IdeDrive::kDevice ? value | state_.selected * kSelectSlave : value;
}

void IdeChannel::write_register(IdeDrive::Register which, std::uint8_t value) {
  state_.control &= ~kHighOrderBytes;
  const bool for_both = which != IdeDrive::kCommand || value == IdeDrive::kExecuteDiagnostic;
  if (which == IdeDrive::kDevice) {
    state_.selected = (value & kSelectSlave) != 0 ? 1 : 0;
    value &= ~kSelectSlave;
  } else if (which == IdeDrive::kCommand && for_both) {
    state_.selected = 0;
  }
  for (const auto& drive : drives_) {
    if (drive && (for_both || drive.get() == selected())) {
      which == IdeDrive::kCommand ? drive->issue(value) : drive->write(which, value);
    }
  }
  if (which == IdeDrive::kCommand && bus_master_.is_running()) {
    bus_master_.begin();
  }
  settle();
}

std::uint8_t IdeChannel::status() const {
  return selected() != nullptr ? selected()->status() : undriven();
}

std::uint8_t IdeChannel::undriven() const {
  return drives_[0] || drives_[1] ? 0x00 : 0xff;
}

void IdeChannel::write_control(std::uint8_t value) {
  if (((std::exchange(state_.control, value) ^ value) & kSoftReset) != 0) {
    state_.selected = 0;
    for (const auto& drive : drives_) {
      if (drive) {
        (value & kSoftReset) != 0 ? drive->hold_in_reset() : drive->release_from_reset();
      }
    }
  }
  settle();
}

void IdeChannel::write_bus_master(unsigned offset, std::uint8_t value) {
  const bool was_running = bus_master_.is_running();
  bus_master_.write(offset, value);
  if (!was_running && bus_master_.is_running()) {
    bus_master_.begin();
  }
  settle();
}

bool IdeChannel::dma_can_move() const {
  const Phase phase = selected() != nullptr ? selected()->phase() : Phase::kIdle;
  return (phase == Phase::kDmaIn || phase == Phase::kDmaOut) &&
         bus_master_.can_move(phase == Phase::kDmaIn);
}

void IdeChannel::settle() {
  const bool level = selected() != nullptr && selected()->interrupt_pending() &&
                     (state_.control & kInterruptDisabled) == 0;
  if (level != std::exchange(state_.interrupt_level, level)) {
    if (level) {
      bus_master_.note_interrupt();
    }
    interrupt_(level);
  }
  const auto has_work = [](const auto& drive) { return drive && drive->has_work(); };
  if (!state_.timer_armed && (std::ranges::any_of(drives_, has_work) || dma_can_move())) {
    state_.timer_armed = true;
    clock_.arm(timer_, clock_.now() + kLatency);
  }
}

// Disks and memory are touched only here, between two steps.
void IdeChannel::work() {
  state_.timer_armed = false;
  for (const auto& drive : drives_) {
    if (drive && drive->has_work()) {
      drive->work();
    }
  }
  if (dma_can_move()) {
    IdeDrive& drive = *selected();
    const auto moved = bus_master_.move(drive.window(), drive.phase() == Phase::kDmaIn);
    moved ? drive.advance(*moved) : drive.abort();
  }
  settle();
}

void IdeChannel::visit(cpu::StateVisitor& visitor) {
  visitor.field("channel", state_);
  bus_master_.visit(visitor);
  for (const auto& drive : drives_) {
    if (drive) {
      drive->visit(visitor);
    }
  }
}

}  // namespace emulator
