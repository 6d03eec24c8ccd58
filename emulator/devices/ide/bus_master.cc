#include "emulator/devices/ide/bus_master.h"

#include <algorithm>

namespace emulator {
namespace {

enum Register : std::uint8_t { kCommand = 0, kStatus = 2, kTable = 4 };

constexpr std::uint8_t kStart = 0x01;
constexpr std::uint8_t kToMemory = 0x08;

constexpr std::uint8_t kActive = 0x01;
constexpr std::uint8_t kError = 0x02;
constexpr std::uint8_t kInterrupt = 0x04;
constexpr std::uint8_t kDrivesCapable = 0x60;  // the guest's own notes

constexpr std::uint32_t k64KiB = 0x10000;

struct RegionDescriptor {
  std::uint32_t address;
  std::uint16_t size;  // 0 means 64 KiB
  std::uint16_t flags;
};
constexpr std::uint16_t kEndOfTable = 0x8000;

}  // namespace

std::uint8_t BusMaster::read(unsigned offset) const {
  if (offset >= kTable) {
    return state_.table >> (8 * (offset - kTable)) & 0xff;
  }
  return offset == kCommand ? state_.command : offset == kStatus ? state_.status : 0;
}

void BusMaster::write(unsigned offset, std::uint8_t value) {
  if (offset >= kTable) {
    const unsigned shift = 8 * (offset - kTable);
    state_.table = ((state_.table & ~(0xffU << shift)) | std::uint32_t{value} << shift) & ~3U;
  } else if (offset == kCommand) {
    set_command(value);
  } else if (offset == kStatus) {
    const std::uint8_t cleared = kDrivesCapable | (value & (kError | kInterrupt));
    state_.status = (state_.status & ~cleared) | (value & kDrivesCapable);
  }
}

void BusMaster::set_command(std::uint8_t value) {
  if ((value & kStart) == 0) {
    state_.status &= ~kActive;
  } else if ((state_.command & kStart) == 0) {
    state_.status |= kActive;
    state_.next_entry = state_.table;
    state_.bytes_left = 0;
    state_.table_overrun = false;
  }
  state_.command = value & (kStart | kToMemory);
}

bool BusMaster::is_running() const {
  return (state_.status & kActive) != 0;
}

bool BusMaster::can_move(bool to_memory) const {
  return is_running() && ((state_.command & kToMemory) != 0) == to_memory &&
         function_.is_bus_master();
}

std::optional<std::size_t> BusMaster::move(std::span<std::byte> data, bool to_memory) {
  std::size_t moved = 0;
  while (moved < data.size() && can_move(to_memory)) {
    if (state_.bytes_left == 0 && state_.table_overrun) {
      stop_with_error();
      break;
    }
    if (state_.bytes_left == 0 && !fetch_region()) {
      stop_with_error();
      return std::nullopt;
    }
    const auto piece =
        data.subspan(moved, std::min<std::size_t>(data.size() - moved, state_.bytes_left));
    const BusAddress address(state_.address);
    if (!(to_memory ? function_.dma_write(job_, address, piece)
                    : function_.dma_read(job_, address, piece))) {
      stop_with_error();
      return std::nullopt;
    }
    moved += piece.size();
    state_.address += piece.size();
    state_.bytes_left -= piece.size();
    if (state_.bytes_left == 0 && state_.last_region) {
      state_.status &= ~kActive;
    }
  }
  return moved;
}

bool BusMaster::fetch_region() {
  RegionDescriptor region = {};
  if (!function_.dma_read(job_, BusAddress(state_.next_entry),
                          std::as_writable_bytes(std::span(&region, 1)))) {
    return false;
  }
  state_.next_entry += sizeof region;
  state_.table_overrun = state_.next_entry % k64KiB < sizeof region;
  // The engine moves whole words.
  const std::uint32_t size = region.size & ~1U;
  state_.address = region.address & ~1U;
  state_.bytes_left = size != 0 ? size : k64KiB;
  state_.last_region = (region.flags & kEndOfTable) != 0;
  return true;
}

void BusMaster::stop_with_error() {
  state_.status = (state_.status & ~kActive) | kError;
}

void BusMaster::note_interrupt() {
  state_.status |= kInterrupt;
}

}  // namespace emulator
