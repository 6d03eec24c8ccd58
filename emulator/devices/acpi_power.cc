#include "emulator/devices/acpi_power.h"

#include <utility>

namespace emulator {
namespace {

constexpr unsigned kStatusOffset = 0;
constexpr unsigned kEnableOffset = 2;
constexpr unsigned kControlOffset = kAcpiControlPort - kAcpiEventPort;
constexpr unsigned kTimerOffset = kAcpiTimerPort - kAcpiEventPort;

constexpr std::uint16_t kTimerEvent = 0x0001;
constexpr std::uint16_t kKnownEvents = 0x0521;  // also the global lock, power button and RTC
constexpr std::uint16_t kAcpiMode = 0x0001;
constexpr std::uint16_t kStoredControl = 0x1c02;
constexpr std::uint16_t kSleepNow = 0x2000;

constexpr std::uint64_t kTicksPerCarry = 0x80000000;  // the top bit changes

std::uint16_t with_byte(std::uint16_t word, unsigned index, std::uint8_t value) {
  return index == 0 ? (word & 0xff00) | value : (word & 0x00ff) | value << 8;
}

}  // namespace

AcpiPower::AcpiPower(PortBus& ports, cpu::Clock& clock, InterruptLine interrupt, PowerSwitch power)
    : clock_(clock),
      interrupt_(std::move(interrupt)),
      power_(std::move(power)),
      timer_(clock.add_timer([this] { update_interrupt(); })),
      next_carry_(kTicksPerCarry) {
  // Time stands still within a step, so a counter read byte by byte does not tear.
  ports.map(
      kAcpiEventPort, kTimerOffset + 4, [this](unsigned offset) { return read(offset); },
      [this](unsigned offset, std::uint8_t value) { write(offset, value); });
}

std::uint8_t AcpiPower::read(unsigned offset) const {
  if (offset >= kTimerOffset) {
    return ticks() >> (8 * (offset - kTimerOffset));
  }
  const unsigned shift = offset % 2 * 8;
  switch (offset & ~1U) {
    case kStatusOffset:
      return (timer_has_carried() ? kTimerEvent : 0) >> shift;
    case kEnableOffset:
      return enable_ >> shift;
    case kControlOffset:
      return (control_ | kAcpiMode) >> shift;
    default:
      return 0;
  }
}

void AcpiPower::write(unsigned offset, std::uint8_t value) {
  if (offset == kStatusOffset && (value & kTimerEvent) != 0) {
    next_carry_ = (ticks() / kTicksPerCarry + 1) * kTicksPerCarry;
  } else if ((offset & ~1U) == kEnableOffset) {
    enable_ = with_byte(enable_, offset % 2, value) & kKnownEvents;
  } else if ((offset & ~1U) == kControlOffset) {
    const std::uint16_t control = with_byte(control_, offset % 2, value);
    control_ = control & kStoredControl;
    if ((control & kSleepNow) != 0 && (control >> 10 & 7) == kSoftOffSleepType) {
      power_({Outcome::Kind::kPoweredOff});
    }
  }
  update_interrupt();
}

void AcpiPower::update_interrupt() {
  const bool enabled = (enable_ & kTimerEvent) != 0;
  interrupt_(enabled && timer_has_carried());
  if (enabled && !timer_has_carried()) {
    clock_.arm(timer_, kCrystal.time_of(next_carry_));
  } else {
    clock_.disarm(timer_);
  }
}

void AcpiPower::visit(cpu::StateVisitor& visitor) {
  visitor.field("next_carry", next_carry_);
  visitor.field("enable", enable_);
  visitor.field("control", control_);
}

}  // namespace emulator
