#include "emulator/devices/rtc.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace emulator {
namespace {

namespace chrono = std::chrono;

enum Register : std::uint8_t {
  kSecond,
  kAlarmSecond,
  kMinute,
  kAlarmMinute,
  kHour,
  kAlarmHour,
  kWeekday,
  kDay,
  kMonth,
  kYear,
  kRates,    // A
  kControl,  // B
  kFlags,    // C
  kValid,    // D
};

constexpr std::uint8_t kUpdateInProgress = 0x80;
constexpr std::uint8_t kBeingSet = 0x80;
constexpr std::uint8_t kBinary = 0x04;
constexpr std::uint8_t kTwentyFourHours = 0x02;
constexpr std::uint8_t kAfternoon = 0x80;
// Enables in register B, flags in register C.
constexpr std::uint8_t kInterrupting = 0x80;
constexpr std::uint8_t kPeriodic = 0x40;
constexpr std::uint8_t kAlarm = 0x20;
constexpr std::uint8_t kUpdated = 0x10;

constexpr std::uint64_t kTicksPerSecond = 32768;
constexpr Crystal kCrystal(kTicksPerSecond);
constexpr std::uint64_t kUpdateWarningTicks = 8;  // 244 microseconds
constexpr std::uint64_t kSecondsPerDay = 86400;

chrono::hh_mm_ss<chrono::seconds> time_of_day(chrono::sys_seconds time) {
  return chrono::hh_mm_ss(time - chrono::floor<chrono::days>(time));
}

}  // namespace

Rtc::Rtc(PortBus& ports, cpu::Clock& clock, InterruptLine interrupt, chrono::sys_seconds start)
    : clock_(clock), interrupt_(std::move(interrupt)), timer_(clock.add_timer([this] {
        catch_up();
        update_interrupt();
      })) {
  memory_[kRates] = 0x26;
  memory_[kControl] = kTwentyFourHours;
  memory_[kValid] = 0x80;
  set_calendar(start);
  ports.map(
      kRtcPort, 2, [this](unsigned offset) -> std::uint8_t { return offset == 0 ? 0xff : read(); },
      [this](unsigned offset, std::uint8_t value) {
        if (offset == 0) {
          selected_ =
              value % memory_.size();  // the top bit masks NMIs, of which the board has none
        } else {
          write(value);
        }
      });
}

std::uint8_t Rtc::read() {
  catch_up();
  std::uint8_t value = memory_.at(selected_);
  if (selected_ == kFlags) {
    memory_[kFlags] = 0;
  } else if (selected_ == kRates && calendar_runs() &&
             caught_up_ % kTicksPerSecond >= kTicksPerSecond - kUpdateWarningTicks) {
    value |= kUpdateInProgress;
  }
  update_interrupt();
  return value;
}

void Rtc::write(std::uint8_t value) {
  catch_up();
  if (selected_ == kRates) {
    const bool was_running = divider_runs();
    memory_[kRates] = value & ~kUpdateInProgress;
    if (!was_running && divider_runs()) {
      // The first update comes half a second after the divider leaves reset.
      phase_ = (phase_ + kTicksPerSecond / 2 - divider_ticks()) % kTicksPerSecond;
      caught_up_ = divider_ticks();
    }
  } else if (selected_ == kControl) {
    memory_[kControl] = (value & kBeingSet) != 0 ? value & ~kUpdated : value;
  } else if (selected_ != kFlags && selected_ != kValid) {
    memory_.at(selected_) = value;
  }
  update_interrupt();
}

void Rtc::catch_up() {
  const std::uint64_t before = std::exchange(caught_up_, divider_ticks());
  const auto boundaries = [&](std::uint64_t period) {
    return caught_up_ / period - before / period;
  };
  if (periodic_ticks() != 0 && boundaries(periodic_ticks()) != 0) {
    memory_[kFlags] |= kPeriodic;
  }
  if (calendar_runs() && boundaries(kTicksPerSecond) != 0) {
    pass_seconds(boundaries(kTicksPerSecond));
  }
}

void Rtc::pass_seconds(std::uint64_t count) {
  const chrono::sys_seconds before = calendar();
  set_calendar(before + chrono::seconds(count));
  memory_[kFlags] |= kUpdated;
  for (std::uint64_t second = 1; second <= std::min(count, kSecondsPerDay); ++second) {
    if (alarm_matches(before + chrono::seconds(second))) {
      memory_[kFlags] |= kAlarm;
      break;
    }
  }
}

bool Rtc::alarm_matches(chrono::sys_seconds time) const {
  const auto matches = [this](Register alarm, std::uint8_t value) {
    constexpr std::uint8_t kAnyValue = 0xc0;
    return memory_[alarm] >= kAnyValue || memory_[alarm] == value;
  };
  const auto clock = time_of_day(time);
  return matches(kAlarmSecond, encode(clock.seconds().count())) &&
         matches(kAlarmMinute, encode(clock.minutes().count())) &&
         matches(kAlarmHour, encode_hour(clock.hours().count()));
}

void Rtc::update_interrupt() {
  const std::uint8_t enabled = memory_[kControl] & (kPeriodic | kAlarm | kUpdated);
  const bool raised = (memory_[kFlags] & enabled) != 0;
  memory_[kFlags] = (memory_[kFlags] & ~kInterrupting) | (raised ? kInterrupting : 0);
  interrupt_(raised);

  std::optional<std::uint64_t> period;
  if ((enabled & kPeriodic) != 0 && periodic_ticks() != 0) {
    period = periodic_ticks();
  } else if ((enabled & (kAlarm | kUpdated)) != 0 && calendar_runs()) {
    period = kTicksPerSecond;
  }
  if (period && !raised) {
    clock_.arm(timer_, kCrystal.time_of((caught_up_ / *period + 1) * *period - phase_));
  } else {
    clock_.disarm(timer_);
  }
}

bool Rtc::divider_runs() const {
  return (memory_[kRates] & 0x60) != 0x60;
}

bool Rtc::calendar_runs() const {
  return divider_runs() && (memory_[kControl] & kBeingSet) == 0;
}

// Zero if there is no periodic interrupt.
std::uint64_t Rtc::periodic_ticks() const {
  const unsigned rate = memory_[kRates] & 0x0f;
  if (rate == 0 || !divider_runs()) {
    return 0;
  }
  return std::uint64_t{1} << (rate <= 2 ? rate + 6 : rate - 1);
}

std::uint64_t Rtc::divider_ticks() const {
  return kCrystal.ticks_at(clock_.now()) + phase_;
}

int Rtc::decode(std::uint8_t value) const {
  return (memory_[kControl] & kBinary) != 0 ? value : (value >> 4) * 10 + (value & 0x0f);
}

std::uint8_t Rtc::encode(std::int64_t value) const {
  return (memory_[kControl] & kBinary) != 0 ? value : value / 10 * 16 + value % 10;
}

std::uint8_t Rtc::encode_hour(std::int64_t hour) const {
  if ((memory_[kControl] & kTwentyFourHours) != 0) {
    return encode(hour);
  }
  return encode((hour + 11) % 12 + 1) | (hour >= 12 ? kAfternoon : 0);
}

// Fields that are out of range carry over, so any register values give some time.
chrono::sys_seconds Rtc::calendar() const {
  int hour = decode(memory_[kHour] & ~kAfternoon);
  if ((memory_[kControl] & kTwentyFourHours) == 0) {
    hour = hour % 12 + ((memory_[kHour] & kAfternoon) != 0 ? 12 : 0);
  }
  const chrono::year year(decode(memory_[kRtcCenturyRegister]) * 100 + decode(memory_[kYear]));
  const chrono::sys_days month_start =
      year / chrono::January / 1 + chrono::months(decode(memory_[kMonth]) - 1);
  return month_start + chrono::days(decode(memory_[kDay]) - 1) + chrono::hours(hour) +
         chrono::minutes(decode(memory_[kMinute])) + chrono::seconds(decode(memory_[kSecond]));
}

void Rtc::set_calendar(chrono::sys_seconds time) {
  const auto day = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date(day);
  const auto clock = time_of_day(time);
  memory_[kSecond] = encode(clock.seconds().count());
  memory_[kMinute] = encode(clock.minutes().count());
  memory_[kHour] = encode_hour(clock.hours().count());
  memory_[kWeekday] = encode(chrono::weekday(day).c_encoding() + 1);
  memory_[kDay] = encode(static_cast<unsigned>(date.day()));
  memory_[kMonth] = encode(static_cast<unsigned>(date.month()));
  memory_[kYear] = encode(static_cast<int>(date.year()) % 100);
  memory_[kRtcCenturyRegister] = encode(static_cast<int>(date.year()) / 100);
}

void Rtc::visit(cpu::StateVisitor& visitor) {
  visitor.field("memory", memory_);
  visitor.field("selected", selected_);
  visitor.field("phase", phase_);
  visitor.field("caught_up", caught_up_);
}

}  // namespace emulator
