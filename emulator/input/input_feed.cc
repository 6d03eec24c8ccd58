#include "emulator/input/input_feed.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <string>

#include "emulator/bytes.h"

namespace emulator {

void InputFeed::stop(const Outcome& outcome) {
  if (!stopped_) {
    apply({clock_.position(), clock_.now(), JournalEntry::Kind::kStop,
           static_cast<char>(outcome.kind) + outcome.detail});
  }
}

void InputFeed::apply(const JournalEntry& entry) {
  if (record_ != nullptr) {
    record_->append(entry);
  }
  switch (entry.kind) {
    case JournalEntry::Kind::kConsoleInput:
      serial_.receive(entry.bytes);
      break;
    case JournalEntry::Kind::kStop:
      stopped_ = {static_cast<Outcome::Kind>(entry.bytes.front()), entry.bytes.substr(1)};
      break;
  }
}

bool LiveFeed::deliver() {
  if (console_ == nullptr || clock().now() % kInputInterval != cpu::Time(0) || !serial().ready()) {
    return true;
  }
  const Console::Input input = console_->input(serial().capacity());
  if (input == Console::Input::kReady) {
    apply({clock().position(), clock().now(), JournalEntry::Kind::kConsoleInput,
           console_->read(serial().capacity())});
  }
  return input != Console::Input::kUndecided;
}

cpu::Steps LiveFeed::limit() {
  return clock().position_at(next_input_time(cpu::Time(0)));
}

cpu::Time LiveFeed::next_input_time(cpu::Time not_before) const {
  const cpu::Time earliest = std::max(not_before, clock().now() + cpu::Time(1));
  return cpu::Time(round_up(earliest.count(), kInputInterval.count()));
}

bool LiveFeed::idle() {
  cpu::Time wake = clock().next_deadline().value_or(VirtualClock::kNever);
  Console::Input input = Console::Input::kNone;
  if (const auto ready_at = serial().ready_at(); ready_at && console_ != nullptr) {
    input = console_->input(serial().capacity());
    if (input == Console::Input::kReady) {
      wake = std::min(wake, next_input_time(*ready_at));
    }
  }
  if (input == Console::Input::kUndecided) {
    return true;
  }
  if (wake == VirtualClock::kNever && input != Console::Input::kNotYet) {
    return false;
  }
  if (console_ != nullptr && console_->paced()) {
    pass_wall_time(wake);
  } else if (wake != VirtualClock::kNever) {
    clock().skip_towards(wake);
  } else if (console_ != nullptr) {
    console_->wait(Console::kLongestWait);
  }
  return true;
}

// However the wait is split up, the guest sees only the timers and the journalled inputs.
void LiveFeed::pass_wall_time(cpu::Time until) {
  const auto start = std::chrono::steady_clock::now();
  console_->flush();
  console_->wait(
      std::min<cpu::Time>(std::max(until, clock().now()) - clock().now(), Console::kLongestWait));
  const cpu::Time waited = std::chrono::steady_clock::now() - start;
  clock().skip_towards(std::min(until, clock().now() + waited));
}

bool ReplayFeed::deliver() {
  while (const JournalEntry* entry = stopped() ? nullptr : source_.peek()) {
    if (entry->position < clock().position() || entry->time < clock().now()) {
      diverged(*entry, "the guest has run past it");
    }
    if (entry->position != clock().position() || entry->time != clock().now()) {
      break;
    }
    check_applicable(*entry);
    apply(*entry);
    source_.pop();
  }
  return true;
}

void ReplayFeed::check_applicable(const JournalEntry& entry) const {
  if (entry.kind == JournalEntry::Kind::kConsoleInput) {
    if (!serial().ready() || entry.bytes.size() > serial().capacity()) {
      diverged(entry, "the serial port cannot take it");
    }
  } else if (entry.kind != JournalEntry::Kind::kStop || entry.bytes.empty() ||
             static_cast<Outcome::Kind>(entry.bytes.front()) > Outcome::Kind::kStopRequested) {
    diverged(entry, "this version does not understand it");
  }
}

cpu::Steps ReplayFeed::limit() {
  const JournalEntry* entry = source_.peek();
  if (entry == nullptr) {
    return std::numeric_limits<cpu::Steps>::max();
  }
  // An entry at this position but a later time expects the guest to be idle; one step finds out.
  return std::max(entry->position, clock().position() + 1);
}

bool ReplayFeed::idle() {
  const auto deadline = clock().next_deadline();
  const JournalEntry* entry = source_.peek();
  if (entry != nullptr && entry->position == clock().position() &&
      entry->time < VirtualClock::kNever) {
    clock().skip_towards(entry->time);
  } else if (deadline) {
    clock().skip_towards(*deadline);
  } else if (entry != nullptr) {
    diverged(*entry, "the guest sleeps for ever before it");
  } else {
    return false;
  }
  return true;
}

void ReplayFeed::diverged(const JournalEntry& entry, const char* why) const {
  throw ReplayDiverged(fmt::format(
      "the replay diverged at step {} ({} ns): the next input is for step {} ({} ns), and {}",
      clock().position(), clock().now().count(), entry.position, entry.time.count(), why));
}

}  // namespace emulator
