#include "emulator/devices/vtd/faults.h"

#include <algorithm>

namespace emulator::vtd {
namespace {

enum EventRegister : std::uint8_t { kControl, kData, kAddress, kUpperAddress };

constexpr std::uint16_t kOverflow = 1U << 0;
constexpr std::uint16_t kHasRecords = 1U << 1;
constexpr std::uint16_t kQueueError = 1U << 4;

// In a record's last word.
constexpr unsigned kLastWord = 3;
constexpr std::uint32_t kInUse = 1U << 31;
constexpr std::uint32_t kWasRead = 1U << 30;

}  // namespace

void Event::write(unsigned offset, std::uint32_t value) {
  constexpr std::array<std::uint32_t, 4> kWritable = {kMasked, 0xffff, ~3U, ~0U};
  std::uint32_t& held = registers_.at(offset / 4);
  held = (held & ~kWritable[offset / 4]) | (value & kWritable[offset / 4]);
  send_if_due();
}

void Event::raise() {
  registers_[kControl] |= kPending;
  send_if_due();
}

void Event::withdraw() {
  registers_[kControl] &= ~kPending;
}

// The upper address widens the destination, beyond any processor of this machine.
void Event::send_if_due() {
  if (registers_[kControl] == kPending) {
    withdraw();
    if (registers_[kUpperAddress] >> 8 == 0) {
      dma_.interrupt({registers_[kAddress], registers_[kData]});
    }
  }
}

void FaultLog::record(Fault fault, DeviceId device, cpu::Access access, std::uint64_t subject) {
  if (fault.is_quiet || (state_.errors & kOverflow) != 0) {
    return;
  }
  auto& record = state_.records.at(state_.next);
  if ((record[kLastWord] & kInUse) != 0) {
    state_.errors |= kOverflow;
    return;
  }
  const bool is_news = !needs_service();
  if (!has_records()) {
    state_.first = state_.next;
  }
  record = {static_cast<std::uint32_t>(subject), static_cast<std::uint32_t>(subject >> 32),
            static_cast<std::uint32_t>(device),
            kInUse | (access == cpu::Access::kRead ? kWasRead : 0) | fault.reason};
  state_.next = (state_.next + 1) % kRecords;
  if (is_news) {
    event_.raise();
  }
}

void FaultLog::note_queue_error() {
  const bool is_news = !needs_service();
  state_.errors |= kQueueError;
  if (is_news) {
    event_.raise();
  }
}

bool FaultLog::has_queue_error() const {
  return (state_.errors & kQueueError) != 0;
}

bool FaultLog::has_records() const {
  return std::ranges::any_of(state_.records,
                             [](const auto& record) { return (record[kLastWord] & kInUse) != 0; });
}

std::uint32_t FaultLog::status() const {
  return state_.errors | (has_records() ? kHasRecords | state_.first << 8 : 0);
}

void FaultLog::clear_status(std::uint32_t bits) {
  state_.errors &= ~bits;
  settle();
}

std::uint32_t FaultLog::read_records(unsigned offset) const {
  return state_.records.at(offset / kRecordBytes)[offset % kRecordBytes / 4];
}

void FaultLog::write_records(unsigned offset, std::uint32_t value) {
  if (offset % kRecordBytes / 4 == kLastWord) {
    state_.records.at(offset / kRecordBytes)[kLastWord] &= ~(value & kInUse);
    settle();
  }
}

void FaultLog::settle() {
  if (!needs_service()) {
    event_.withdraw();
  }
}

void FaultLog::visit(cpu::StateVisitor& visitor) {
  event_.visit(visitor);
  visitor.field("faults", state_);
}

}  // namespace emulator::vtd
