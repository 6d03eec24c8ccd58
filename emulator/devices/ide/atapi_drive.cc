#include "emulator/devices/ide/atapi_drive.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace emulator {
namespace {

enum Command : std::uint8_t {
  kReadSectors = 0x20,
  kPacket = 0xa0,
  kIdentifyPacket = 0xa1,
  kIdentify = 0xec,
};

// Why the drive wants attention, in the count register.
enum Reason : std::uint8_t { kWantsPacket = 1, kHasData = 2, kHasStatus = 3 };

}  // namespace

void AtapiDrive::start(std::uint8_t command) {
  switch (command) {
    case kPacket:
      return ask_for_packet();
    case kIdentifyPacket:
      return offer_identity(identity());
    case kIdentify:
    case kReadSectors:
      show_signature();  // for a driver that took this for a disk
      return fail(kAborted);
    default:
      return start_common(command);
  }
}

void AtapiDrive::ask_for_packet() {
  const std::size_t limit = (read(kLbaMid, false) | read(kLbaHigh, false) << 8) & ~1U;
  state_.dma = (features() & 1) != 0;
  state_.block_limit = state_.dma || limit == 0 ? kBufferSize : std::min(limit, kBufferSize);
  state_.awaiting_packet = true;
  write(kCount, kWantsPacket);
  transfer(Phase::kPioOut, sizeof(Cdrom::Packet));
}

void AtapiDrive::resume(std::uint8_t /*command*/) {
  if (std::exchange(state_.awaiting_packet, false)) {
    Cdrom::Packet packet;
    std::memcpy(packet.data(), buffer().data(), packet.size());
    cdrom_.execute(packet);
  }
  const std::size_t size = std::min<std::uint64_t>(cdrom_.bytes_left(), state_.block_limit);
  if (size != 0) {
    cdrom_.take(buffer().first(size));
  }
  if (const std::uint8_t key = cdrom_.sense().key; key != 0 || size == 0) {
    write(kCount, kHasStatus);
    return key == 0 ? finish() : fail(key << 4);
  }
  write(kCount, kHasData);
  if (state_.dma) {
    return transfer(Phase::kDmaIn, size);
  }
  write(kLbaMid, size & 0xff);
  write(kLbaHigh, size >> 8);
  transfer(Phase::kPioIn, size);
  interrupt();
}

void AtapiDrive::abort() {
  write(kCount, kHasStatus);
  IdeDrive::abort();
}

IdeDrive::Identity AtapiDrive::identity() const {
  Identity words = basic_identity("SVA-EMU CD-ROM");
  words[0] = 0x85c0;  // a removable CD-ROM, which asks for its 12-byte packet with no interrupt
  words[82] = words[85] = 0x0218;  // DEVICE RESET, PACKET and power management
  return words;
}

void AtapiDrive::visit(cpu::StateVisitor& visitor) {
  IdeDrive::visit(visitor);
  visitor.field("packet", state_);
  cdrom_.visit(visitor);
}

}  // namespace emulator
