#include "emulator/devices/pit.h"

#include <utility>

namespace emulator {
namespace {

enum Mode : std::uint8_t {
  kTerminalCount,
  kOneShot,
  kRateGenerator,
  kSquareWave,
  kSoftwareStrobe,
  kHardwareStrobe,
};

enum ByteAccess : std::uint8_t { kLatch, kLowOnly, kHighOnly, kLowThenHigh };

constexpr unsigned kControlOffset = 3;
constexpr std::uint64_t kTicksPerRefresh = 18;

// Reads the four digits of `value` in one base, and gives them in another.
std::uint32_t rebase(std::uint32_t value, unsigned from, unsigned to) {
  std::uint32_t result = 0;
  for (std::uint32_t digit = 0, weight = 1; digit < 4; ++digit, weight *= to, value /= from) {
    result += value % from * weight;
  }
  return result;
}

}  // namespace

unsigned PitCounter::mode() const {
  const unsigned field = (control_ >> 1) & 7;
  return field > kHardwareStrobe ? field - 4 : field;
}

void PitCounter::configure(std::uint8_t control) {
  control_ = control & 0x3f;
  phase_ = Phase::kNoCount;
  latched_bytes_ = 0;
  status_is_latched_ = write_high_next_ = read_high_next_ = false;
}

void PitCounter::latch_count(std::uint64_t tick) {
  if (latched_bytes_ == 0) {
    latched_count_ = count(tick);
    latched_bytes_ = access() == kLowThenHigh ? 2 : 1;
    read_high_next_ = false;
  }
}

void PitCounter::latch_status(std::uint64_t tick) {
  if (!std::exchange(status_is_latched_, true)) {
    latched_status_ = (output(tick) ? 0x80 : 0) | (started() ? 0 : 0x40) | control_;
  }
}

std::uint8_t PitCounter::read(std::uint64_t tick) {
  if (std::exchange(status_is_latched_, false)) {
    return latched_status_;
  }
  std::uint16_t value = count(tick);
  if (latched_bytes_ != 0) {
    --latched_bytes_;
    value = latched_count_;
  }
  const bool high = access() == kLowThenHigh ? std::exchange(read_high_next_, !read_high_next_)
                                             : access() == kHighOnly;
  return high ? value >> 8 : value & 0xff;
}

void PitCounter::write(std::uint64_t tick, std::uint8_t value) {
  if (access() != kLowThenHigh) {
    load(tick, access() == kHighOnly ? value << 8 : value);
  } else if (std::exchange(write_high_next_, !write_high_next_)) {
    load(tick, value << 8 | low_byte_);
  } else {
    low_byte_ = value;
    if (mode() == kTerminalCount) {
      phase_ = Phase::kNoCount;
    }
  }
}

void PitCounter::load(std::uint64_t tick, std::uint16_t value) {
  const std::uint32_t period = decimal() ? rebase(value, 16, 10) : value;
  period_ = period == 0 ? modulus() : period;
  start_ = tick;
  elapsed_at_pause_ = 0;
  if (mode() == kOneShot || mode() == kHardwareStrobe) {
    phase_ = Phase::kAwaitingTrigger;
  } else {
    phase_ = gate_ ? Phase::kCounting : Phase::kPaused;
  }
}

void PitCounter::set_gate(std::uint64_t tick, bool level) {
  if (std::exchange(gate_, level) == level || phase_ == Phase::kNoCount) {
    return;
  }
  if (level) {
    const bool resumes = mode() == kTerminalCount || mode() == kSoftwareStrobe;
    start_ = resumes ? tick - elapsed_at_pause_ : tick;
    phase_ = Phase::kCounting;
  } else if (mode() != kOneShot && mode() != kHardwareStrobe) {
    elapsed_at_pause_ = elapsed(tick);
    phase_ = Phase::kPaused;
  }
}

std::uint64_t PitCounter::elapsed(std::uint64_t tick) const {
  if (!started()) {
    return 0;
  }
  return phase_ == Phase::kPaused ? elapsed_at_pause_ : tick - start_;
}

std::uint16_t PitCounter::count(std::uint64_t tick) const {
  const std::uint64_t ticks = elapsed(tick);
  std::uint64_t left = period_ + modulus() - ticks % modulus();
  if (mode() == kRateGenerator) {
    left = period_ - ticks % period_;
  } else if (mode() == kSquareWave) {
    left = (period_ - 2 * ticks % period_) & ~std::uint64_t{1};
  }
  left %= modulus();
  return decimal() ? rebase(left, 10, 16) : left;
}

bool PitCounter::output(std::uint64_t tick) const {
  if (!started()) {
    return mode() != kTerminalCount;
  }
  const std::uint64_t ticks = elapsed(tick);
  switch (mode()) {
    case kTerminalCount:
    case kOneShot:
      return ticks >= period_;
    case kRateGenerator:
      return !gate_ || ticks % period_ != period_ - 1;
    case kSquareWave:
      return !gate_ || ticks % period_ < (period_ + 1) / 2;
    default:
      return ticks != period_;
  }
}

std::optional<std::uint64_t> PitCounter::next_output_change(std::uint64_t tick) const {
  if (phase_ != Phase::kCounting) {
    return std::nullopt;
  }
  const std::uint64_t ticks = elapsed(tick);
  if (mode() == kRateGenerator || mode() == kSquareWave) {
    if (period_ == 1) {
      return std::nullopt;
    }
    const std::uint64_t falls_at = mode() == kSquareWave ? (period_ + 1) / 2 : period_ - 1;
    const std::uint64_t phase = ticks % period_;
    return tick - phase + (phase < falls_at ? falls_at : period_);
  }
  if (ticks < period_) {
    return start_ + period_;
  }
  return output(tick) ? std::nullopt : std::optional(tick + 1);
}

void PitCounter::visit(cpu::StateVisitor& visitor) {
  visitor.field("start", start_);
  visitor.field("elapsed_at_pause", elapsed_at_pause_);
  visitor.field("period", period_);
  visitor.field("latched_count", latched_count_);
  visitor.field("latched_bytes", latched_bytes_);
  visitor.field("latched_status", latched_status_);
  visitor.field("control", control_);
  visitor.field("low_byte", low_byte_);
  visitor.field("phase", phase_);
  visitor.field("status_is_latched", status_is_latched_);
  visitor.field("write_high_next", write_high_next_);
  visitor.field("read_high_next", read_high_next_);
  visitor.field("gate", gate_);
}

Pit::Pit(PortBus& ports, cpu::Clock& clock, InterruptLine interrupt)
    : clock_(clock),
      interrupt_(std::move(interrupt)),
      timer_(clock.add_timer([this] { update_interrupt(); })) {
  counters_[2].set_gate(0, false);
  ports.map(
      0x40, 4,
      [this](unsigned offset) -> std::uint8_t {
        return offset == kControlOffset ? 0xff : counters_[offset].read(tick());
      },
      [this](unsigned offset, std::uint8_t value) { write(offset, value); });
  ports.map(
      0x61, 1, [this](unsigned) { return read_system_control(); },
      [this](unsigned, std::uint8_t value) {
        system_control_ = value & 0x0f;
        counters_[2].set_gate(tick(), (value & 1) != 0);
      });
}

void Pit::write(unsigned offset, std::uint8_t value) {
  const unsigned index = offset == kControlOffset ? value >> 6 : offset;
  if (index >= counters_.size()) {
    read_back(value);
    return;
  }
  if (offset != kControlOffset) {
    counters_[index].write(tick(), value);
  } else if (((value >> 4) & 3) == kLatch) {
    counters_[index].latch_count(tick());
    return;
  } else {
    counters_[index].configure(value);
  }
  if (index == 0) {
    update_interrupt();
  }
}

void Pit::read_back(std::uint8_t command) {
  for (unsigned index = 0; index < counters_.size(); ++index) {
    if ((command & (2U << index)) == 0) {
      continue;
    }
    if ((command & 0x20) == 0) {
      counters_[index].latch_count(tick());
    }
    if ((command & 0x10) == 0) {
      counters_[index].latch_status(tick());
    }
  }
}

std::uint8_t Pit::read_system_control() const {
  const bool refresh = tick() / kTicksPerRefresh % 2 != 0;
  return system_control_ | (refresh ? 0x10 : 0) | (counters_[2].output(tick()) ? 0x20 : 0);
}

void Pit::update_interrupt() {
  interrupt_(counters_[0].output(tick()));
  if (const auto change = counters_[0].next_output_change(tick())) {
    clock_.arm(timer_, kCrystal.time_of(*change));
  } else {
    clock_.disarm(timer_);
  }
}

void Pit::visit(cpu::StateVisitor& visitor) {
  for (PitCounter& counter : counters_) {
    counter.visit(visitor);
  }
  visitor.field("system_control", system_control_);
}

}  // namespace emulator
