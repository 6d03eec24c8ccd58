#include "emulator/console/console_switch.h"

#include <algorithm>
#include <utility>

#include "emulator/state/sequence.h"

namespace emulator {
namespace {

// A guest that has not touched the screen for this long is not in the middle of drawing it.
constexpr cpu::Time kQuiet{1'000'000};
constexpr cpu::Time kLongestEcho{1'000'000'000};
constexpr std::size_t kMostHeld = 1U << 20;

}  // namespace

ConsoleSwitch::ConsoleSwitch(ConsoleChoice choice, const cpu::Clock& clock, const Uart& serial,
                             VgaText& screen, Output output)
    : choice_(choice), clock_(clock), serial_(serial), screen_(screen), output_(std::move(output)) {
  if (choice != ConsoleChoice::kSerial) {
    screen.observe([this](bool starts_over) { screen_changes(starts_over); });
  }
}

void ConsoleSwitch::serial_byte(char byte) {
  if (choice_ == ConsoleChoice::kScreen) {
    return;
  }
  if (!serial_spoke_within(kLongestEcho)) {
    echoes_.forget();
  }
  echoes_.hear(byte);
  state_.last_serial = clock_.now();
  if (state_.in_use != InUse::kBoth || serial_.has_reader()) {
    state_.in_use = InUse::kSerial;
  }
  send_serial(byte);
}

void ConsoleSwitch::firmware_byte(char byte) {
  // A boot loader that drives the port itself says everything to the firmware as well.
  if (choice_ != ConsoleChoice::kAuto || !serial_spoke_within(kSerialPatience)) {
    settle();
    send_serial(byte);
  }
}

void ConsoleSwitch::send_serial(char byte) {
  if (state_.screen_spoke_last) {
    std::string way;
    stream_.make_way(way);
    send(way, true);
  }
  send({&byte, 1}, false);
}

bool ConsoleSwitch::serial_spoke_within(cpu::Time span) const {
  return (state_.in_use == InUse::kSerial || state_.in_use == InUse::kBoth) &&
         clock_.now() - state_.last_serial < span;
}

bool ConsoleSwitch::types_on_keyboard() const {
  if (choice_ != ConsoleChoice::kAuto) {
    return choice_ == ConsoleChoice::kScreen;
  }
  return state_.in_use == InUse::kScreen || state_.in_use == InUse::kBoth;
}

void ConsoleSwitch::screen_changes(bool starts_over) {
  if (starts_over) {
    take_frame(false);
  }
  state_.last_change = clock_.now();
  state_.show_at = std::min(state_.show_at, clock_.now() + kScreenDelay);
}

void ConsoleSwitch::take_frame(bool settled) {
  ScreenFrame frame = screen_.take_frame();
  if (!settled) {
    frame.cursor.reset();
  }
  stream_.draw(frame, drawn_);
  state_.waited_for_quiet = false;
  if (drawn_.size() > kMostHeld) {
    pass_on();
  }
}

std::optional<cpu::Time> ConsoleSwitch::deadline() const {
  cpu::Time next = state_.show_at;
  if (!held_.empty()) {
    next = std::min(next, std::max(state_.held_since, state_.last_serial) + kSerialPatience);
  }
  return next == kUnset ? std::nullopt : std::optional(next);
}

void ConsoleSwitch::catch_up() {
  const cpu::Time now = clock_.now();
  if (state_.show_at <= now) {
    if (now - state_.last_change >= kQuiet || std::exchange(state_.waited_for_quiet, true)) {
      settle();
    } else {
      pass_on();
      state_.show_at = now + kScreenDelay;
    }
  }
  if (deadline().value_or(kUnset) <= now) {
    release_held();
  }
}

bool ConsoleSwitch::settle() {
  if (std::exchange(state_.show_at, kUnset) == kUnset) {
    return false;
  }
  take_frame(true);
  pass_on();
  return true;
}

void ConsoleSwitch::finish() {
  settle();
  release_held();
}

void ConsoleSwitch::pass_on() {
  std::string text = std::exchange(drawn_, {});
  if (serial_spoke_within(kLongestEcho)) {
    text = echoes_.without_echoes(text, state_.in_use == InUse::kSerial);
  }
  if (state_.in_use != InUse::kSerial) {
    if (state_.in_use == InUse::kNeither && !text.empty()) {
      state_.in_use = InUse::kScreen;
    }
    send(text, true);
  } else if (serial_.has_reader()) {
    held_.clear();
  } else {
    if (held_.empty()) {
      state_.held_since = clock_.now();
    }
    held_ += text;
    held_.erase(0, held_.size() - std::min(held_.size(), kMostHeld));
  }
}

void ConsoleSwitch::release_held() {
  const std::string text = echoes_.without_echoes(std::exchange(held_, {}), false);
  if (!serial_.has_reader() && text.find_first_not_of(" \r\n") != std::string::npos) {
    state_.in_use = InUse::kBoth;
    send(text, true);
  }
}

void ConsoleSwitch::send(std::string_view text, bool from_screen) {
  if (text.empty()) {
    return;
  }
  if (std::exchange(state_.screen_spoke_last, from_screen) != from_screen && state_.in_mid_line) {
    output_("\r\n");
  }
  state_.in_mid_line = !text.ends_with('\n');
  output_(text);
}

void ConsoleSwitch::visit(cpu::StateVisitor& visitor) {
  visitor.field("state", state_);
  screen_.visit_drawing(visitor);
  stream_.visit(visitor);
  echoes_.visit(visitor);
  visit_sequence(visitor, "drawn", drawn_, kMostHeld);
  visit_sequence(visitor, "held", held_, kMostHeld);
}

}  // namespace emulator
