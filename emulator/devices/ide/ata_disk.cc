#include "emulator/devices/ide/ata_disk.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace emulator {
namespace {

constexpr std::uint8_t kSectorNotFound = 0x10;
constexpr std::uint8_t kUncorrectable = 0x40;
constexpr std::uint8_t kDeviceUsesLba = 0x40;
constexpr unsigned kMostSectorsPerBlock = 16;

enum Command : std::uint8_t {
  kRecalibrate = 0x10,
  kSeek = 0x70,
  kInitializeParameters = 0x91,
  kSetMultipleMode = 0xc6,
  kFlushCache = 0xe7,
  kFlushCacheExt = 0xea,
  kIdentify = 0xec,
};

enum class Action : std::uint8_t { kRead, kWrite, kVerify };
enum class Protocol : std::uint8_t { kSingle, kMultiple, kDma, kNoData };

}  // namespace

struct AtaDisk::SectorCommand {
  std::uint8_t code;
  std::uint8_t lba48_code;
  Action action;
  Protocol protocol;
};

const AtaDisk::SectorCommand* AtaDisk::find_sector_command(std::uint8_t command) {
  static constexpr std::array<SectorCommand, 7> kCommands = {{
      {0x20, 0x24, Action::kRead, Protocol::kSingle},
      {0xc4, 0x29, Action::kRead, Protocol::kMultiple},
      {0xc8, 0x25, Action::kRead, Protocol::kDma},
      {0x30, 0x34, Action::kWrite, Protocol::kSingle},
      {0xc5, 0x39, Action::kWrite, Protocol::kMultiple},
      {0xca, 0x35, Action::kWrite, Protocol::kDma},
      {0x40, 0x42, Action::kVerify, Protocol::kNoData},
  }};
  const auto* found = std::ranges::find_if(kCommands, [command](const SectorCommand& entry) {
    return command == entry.code || command == entry.lba48_code;
  });
  return found == kCommands.end() ? nullptr : found;
}

void AtaDisk::start(std::uint8_t command) {
  if (const SectorCommand* sectors = find_sector_command(command)) {
    const bool lba = (read(kDevice, false) & kDeviceUsesLba) != 0;
    state_.addressing = command == sectors->lba48_code ? Addressing::kLba48
                        : lba                          ? Addressing::kLba28
                                                       : Addressing::kChs;
    return start_sectors(*sectors);
  }
  switch (command) {
    case kIdentify:
      return offer_identity(identity());
    case kFlushCache:
    case kFlushCacheExt:
      return disk_.flush() ? finish() : fail(kAborted);
    case kSetMultipleMode:
      return set_multiple_mode();
    case kInitializeParameters:
      return set_geometry();
    case kRecalibrate:
    case kSeek:
      return finish();
    default:
      return start_common(command);
  }
}

void AtaDisk::resume(std::uint8_t command) {
  const SectorCommand& sectors = *find_sector_command(command);
  sectors.action == Action::kWrite ? write_block(sectors) : read_block(sectors);
}

void AtaDisk::start_sectors(const SectorCommand& command) {
  if (command.protocol == Protocol::kMultiple && state_.sectors_per_block == 0) {
    return fail(kAborted);
  }
  const bool lba48 = state_.addressing == Addressing::kLba48;
  const unsigned count = read(kCount, false) | (lba48 ? read(kCount, true) << 8 : 0);
  state_.sectors_left = count != 0 ? count : lba48 ? 0x10000 : 0x100;
  const auto first = addressed_sector();
  if (!first || *first + state_.sectors_left > sector_count()) {
    return fail(kSectorNotFound);
  }
  state_.next_sector = *first;
  if (command.action == Action::kWrite) {
    const bool dma = command.protocol == Protocol::kDma;
    transfer(dma ? Phase::kDmaOut : Phase::kPioOut, next_block_size(command));
  } else {
    read_block(command);
  }
}

void AtaDisk::read_block(const SectorCommand& command) {
  if (state_.sectors_left == 0) {
    return finish();
  }
  const auto data = buffer().first(next_block_size(command));
  if (!disk_.read(state_.next_sector * Disk::kSectorSize, data)) {
    // The driver is told which sector is bad, and keeps the ones before it.
    std::uint64_t bad = state_.next_sector;
    const std::uint64_t last = bad + data.size() / Disk::kSectorSize - 1;
    while (bad < last && disk_.read(bad * Disk::kSectorSize, data.first(Disk::kSectorSize))) {
      ++bad;
    }
    return fail_at(bad, kUncorrectable);
  }
  pass(data.size());
  if (command.protocol == Protocol::kNoData) {
    keep_busy();
  } else if (command.protocol == Protocol::kDma) {
    transfer(Phase::kDmaIn, data.size());
  } else {
    state_.sectors_left == 0 ? offer_last_block(data.size()) : transfer(Phase::kPioIn, data.size());
    interrupt();
  }
}

void AtaDisk::write_block(const SectorCommand& command) {
  if (!disk_.write(state_.next_sector * Disk::kSectorSize, block())) {
    return fail_at(state_.next_sector, kAborted);
  }
  pass(block().size());
  if (state_.sectors_left == 0) {
    write_cache_enabled() || disk_.flush() ? finish() : fail(kAborted);
  } else if (command.protocol == Protocol::kDma) {
    transfer(Phase::kDmaOut, next_block_size(command));
  } else {
    transfer(Phase::kPioOut, next_block_size(command));
    interrupt();
  }
}

std::size_t AtaDisk::next_block_size(const SectorCommand& command) const {
  std::size_t sectors = kBufferSize / Disk::kSectorSize;
  if (command.protocol == Protocol::kSingle) {
    sectors = 1;
  } else if (command.protocol == Protocol::kMultiple) {
    sectors = state_.sectors_per_block;
  }
  return std::min<std::size_t>(sectors, state_.sectors_left) * Disk::kSectorSize;
}

void AtaDisk::pass(std::size_t bytes) {
  state_.next_sector += bytes / Disk::kSectorSize;
  state_.sectors_left -= bytes / Disk::kSectorSize;
}

void AtaDisk::set_multiple_mode() {
  const unsigned sectors = read(kCount, false);
  if (sectors > kMostSectorsPerBlock || std::popcount(sectors) > 1) {
    return fail(kAborted);
  }
  state_.sectors_per_block = sectors;
  finish();
}

void AtaDisk::set_geometry() {
  if (read(kCount, false) == 0) {
    return fail(kAborted);
  }
  state_.sectors_per_track = read(kCount, false);
  state_.heads = (read(kDevice, false) & 0x0f) + 1;
  finish();
}

std::uint64_t AtaDisk::sector_count() const {
  return std::min(disk_.size() / Disk::kSectorSize, (std::uint64_t{1} << 48) - 1);
}

std::uint64_t AtaDisk::cylinders(unsigned heads, unsigned sectors_per_track) const {
  constexpr std::uint64_t kMostChsSectors = std::uint64_t{16383} * 16 * 63;
  const std::uint64_t sectors = std::min(sector_count(), kMostChsSectors);
  return std::clamp<std::uint64_t>(sectors / heads / sectors_per_track, 1, 0xffff);
}

std::optional<std::uint64_t> AtaDisk::addressed_sector() const {
  const auto address = [this](bool previous) -> std::uint64_t {
    return read(kLbaLow, previous) | read(kLbaMid, previous) << 8 | read(kLbaHigh, previous) << 16;
  };
  const std::uint64_t head = read(kDevice, false) & 0x0f;
  if (state_.addressing != Addressing::kChs) {
    return address(false) | (state_.addressing == Addressing::kLba48 ? address(true) : head) << 24;
  }
  const std::uint64_t cylinder = address(false) >> 8;
  const unsigned sector = read(kLbaLow, false);
  if (sector == 0 || sector > state_.sectors_per_track || head >= state_.heads) {
    return std::nullopt;
  }
  return (cylinder * state_.heads + head) * state_.sectors_per_track + sector - 1;
}

void AtaDisk::fail_at(std::uint64_t sector, std::uint8_t error) {
  const auto show = [this](std::uint64_t address) {
    write(kLbaLow, address & 0xff);
    write(kLbaMid, address >> 8 & 0xff);
    write(kLbaHigh, address >> 16 & 0xff);
  };
  std::uint64_t head = 0;
  if (state_.addressing == Addressing::kChs) {
    const std::uint64_t track = sector / state_.sectors_per_track;
    show(track / state_.heads << 8 | (sector % state_.sectors_per_track + 1));
    head = track % state_.heads;
  } else {
    show(sector >> 24);
    show(sector);
    head = state_.addressing == Addressing::kLba28 ? sector >> 24 & 0x0f : 0;
  }
  write(kDevice, (read(kDevice, false) & 0xf0) | head);
  fail(error);
}

IdeDrive::Identity AtaDisk::identity() const {
  Identity words = basic_identity("SVA-EMU DISK");
  const auto put = [&words](std::size_t word, auto value) {
    std::memcpy(&words[word], &value, sizeof value);
  };
  const State defaults;
  words[0] = 0x0040;  // not removable
  words[1] = cylinders(defaults.heads, defaults.sectors_per_track);
  words[3] = defaults.heads;
  words[6] = defaults.sectors_per_track;
  words[47] = 0x8000 | kMostSectorsPerBlock;
  words[53] |= 0x0001;  // words 54 to 58 are valid
  words[54] = cylinders(state_.heads, state_.sectors_per_track);
  words[55] = state_.heads;
  words[56] = state_.sectors_per_track;
  put(57, std::uint32_t{words[54]} * words[55] * words[56]);
  words[59] = 0x0100 | state_.sectors_per_block;
  put(60, static_cast<std::uint32_t>(std::min<std::uint64_t>(sector_count(), 0x0fffffff)));
  words[82] = 0x0028;  // write cache and power management
  words[85] = write_cache_enabled() ? 0x0028 : 0x0008;
  words[86] = 0x3400;  // both flushes, and LBA48
  words[83] |= words[86];
  put(100, sector_count());
  return words;
}

void AtaDisk::visit(cpu::StateVisitor& visitor) {
  IdeDrive::visit(visitor);
  visitor.field("disk", state_);
}

}  // namespace emulator
