#include "emulator/input/input_feed.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <string>
#include <utility>

#include "emulator/bytes.h"

namespace emulator {

void InputFeed::stop(const Outcome& outcome) {
  if (!stopped_) {
    apply({clock_.position(), clock_.now(), JournalEntry::Kind::kStop,
           static_cast<char>(outcome.kind) + outcome.detail});
  }
}

cpu::Time InputFeed::next_deadline() const {
  return std::min(clock_.next_deadline().value_or(VirtualClock::kNever),
                  devices_.consoles.deadline().value_or(VirtualClock::kNever));
}

void InputFeed::apply(const JournalEntry& entry) {
  if (record_ != nullptr) {
    record_->append(entry);
  }
  switch (entry.kind) {
    case JournalEntry::Kind::kConsoleInput:
      devices_.serial.receive(entry.bytes);
      break;
    case JournalEntry::Kind::kKey:
      devices_.keyboard.type(entry.bytes);
      break;
    case JournalEntry::Kind::kNetworkFrame:
      devices_.network_card->receive(text_bytes(entry.bytes));
      break;
    case JournalEntry::Kind::kKeyAnswer:
    case JournalEntry::Kind::kHostAnswer:
      break;
    case JournalEntry::Kind::kStop:
      stopped_ = {static_cast<Outcome::Kind>(entry.bytes.front()), entry.bytes.substr(1)};
      break;
  }
}

void InputFeed::end_burst() {
  if (record_ != nullptr) {
    record_->end_burst();
  }
}

bool LiveFeed::deliver() {
  if (clock().now() % kInputInterval != cpu::Time(0)) {
    return true;
  }
  if (network_ != nullptr) {
    network_->poll();
    while (has_frame_to_give()) {
      give(JournalEntry::Kind::kNetworkFrame, std::string(as_text(network_->take_frame())));
    }
    end_burst();
  }
  if (console_ready_at().value_or(VirtualClock::kNever) > clock().now()) {
    return true;
  }
  const Console::Input input = console_->input(console_capacity());
  if (input != Console::Input::kReady) {
    return input != Console::Input::kUndecided;
  }
  if (devices().consoles.types_on_keyboard()) {
    return deliver_key();
  }
  give(JournalEntry::Kind::kConsoleInput, console_->read(console_capacity()));
  return true;
}

// False if the keyboard has no such key, so that the next is tried at the same moment.
bool LiveFeed::deliver_key() {
  std::string key = console_->read(1);
  while (is_unfinished_key(key) && console_->input(1) == Console::Input::kReady) {
    key += console_->read(1);
  }
  give(JournalEntry::Kind::kKey, std::move(key));
  return !devices().keyboard.ready();
}

void LiveFeed::give(JournalEntry::Kind kind, std::string bytes) {
  apply({clock().position(), clock().now(), kind, std::move(bytes)});
}

bool LiveFeed::has_frame_to_give() const {
  return network_ != nullptr && network_->has_frame() && devices().network_card->has_room();
}

std::optional<cpu::Time> LiveFeed::console_ready_at() const {
  if (console_ == nullptr) {
    return std::nullopt;
  }
  if (!devices().consoles.types_on_keyboard()) {
    return devices().serial.ready_at();
  }
  return devices().keyboard.ready() ? std::optional(cpu::Time(0)) : std::nullopt;
}

std::size_t LiveFeed::console_capacity() const {
  return devices().consoles.types_on_keyboard() ? kLongestKey : devices().serial.capacity();
}

cpu::Steps LiveFeed::limit() {
  return clock().position_at(next_input_time(cpu::Time(0)));
}

cpu::Time LiveFeed::next_input_time(cpu::Time not_before) const {
  const cpu::Time earliest = std::max(not_before, clock().now() + cpu::Time(1));
  return cpu::Time(round_up(earliest.count(), kInputInterval.count()));
}

bool LiveFeed::idle() {
  cpu::Time wake = next_deadline();
  if (has_frame_to_give()) {
    wake = std::min(wake, next_input_time(cpu::Time(0)));
  }
  Console::Input input = Console::Input::kNone;
  if (const auto ready_at = console_ready_at()) {
    input = console_->input(console_capacity());
    if (input == Console::Input::kReady) {
      wake = std::min(wake, next_input_time(*ready_at));
    }
  }
  if (input == Console::Input::kUndecided) {
    return true;
  }
  if (wake == VirtualClock::kNever && input != Console::Input::kNotYet && network_ == nullptr) {
    return false;
  }
  if (network_ != nullptr || (console_ != nullptr && console_->paced())) {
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
  const cpu::Time left = std::max(until, clock().now()) - clock().now();
  if (console_ != nullptr) {
    console_->flush();
  }
  if (network_ != nullptr) {
    constexpr std::chrono::milliseconds kLongestKeyDelay{10};
    network_->poll(std::min<cpu::Time>(left, kLongestKeyDelay));
  } else {
    console_->wait(std::min<cpu::Time>(left, Console::kLongestWait));
  }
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
  end_burst();
  return true;
}

void ReplayFeed::check_applicable(const JournalEntry& entry) const {
  if (entry.kind == JournalEntry::Kind::kConsoleInput) {
    if (!devices().serial.ready() || entry.bytes.size() > devices().serial.capacity()) {
      diverged(entry, "the serial port cannot take it");
    }
  } else if (entry.kind == JournalEntry::Kind::kKey) {
    if (!devices().keyboard.ready() || entry.bytes.size() > kLongestKey) {
      diverged(entry, "the keyboard cannot take it");
    }
  } else if (entry.kind == JournalEntry::Kind::kNetworkFrame) {
    const VirtioNet* card = devices().network_card;
    if (card == nullptr || !card->has_room() || entry.bytes.size() > VirtioNet::kLongestFrame) {
      diverged(entry, "no network card can take it");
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
  const cpu::Time deadline = next_deadline();
  const JournalEntry* entry = source_.peek();
  if (entry != nullptr && entry->position == clock().position() &&
      entry->time < VirtualClock::kNever) {
    clock().skip_towards(std::min(entry->time, deadline));
  } else if (deadline != VirtualClock::kNever) {
    clock().skip_towards(deadline);
  } else if (entry != nullptr) {
    diverged(*entry, "the guest sleeps for ever before it");
  } else {
    return false;
  }
  return true;
}

void ReplayFeed::diverged(const JournalEntry& entry, const char* why) const {
  throw ReplayDiverged(fmt::format(
      "at step {} ({} ns) the next input is for step {} ({} ns), and {}", clock().position(),
      clock().now().count(), entry.position, entry.time.count(), why));
}

}  // namespace emulator
