#include "emulator/devices/virtio/block.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>

namespace emulator {
namespace {

constexpr std::uint32_t kHasLargestSegment = 1U << 1;
constexpr std::uint32_t kHasMostSegments = 1U << 2;
constexpr std::uint32_t kReadOnly = 1U << 5;
constexpr std::uint32_t kHasFlush = 1U << 9;

enum Type : std::uint8_t { kRead = 0, kWrite = 1, kFlush = 4, kGetSerial = 8 };
constexpr std::size_t kSerialSize = 20;

struct Header {
  std::uint32_t type;
  std::uint32_t priority;
  std::uint64_t sector;
};

VirtioTransport::Description describe(const Disk& disk) {
  struct Configuration {
    std::uint64_t sectors = 0;
    std::uint32_t largest_segment = VirtioBlock::kLargestSegment;
    std::uint32_t most_segments = VirtioBlock::kMostSegments;
    // For features that are not offered. Some drivers read these all the same.
    std::array<std::uint8_t, 48> unused = {};
  };
  const Configuration configuration = {.sectors = disk.size() / Disk::kSectorSize};
  const ByteView bytes = bytes_of(configuration);
  return {.name = "virtio-blk",
          .pci_device = 0x1001,
          .pci_class = 0x010000,
          .virtio_type = 2,
          .features = kHasLargestSegment | kHasMostSegments | kHasFlush |
                      (disk.is_read_only() ? kReadOnly : 0),
          .queues = 1,
          .configuration = Bytes(bytes.begin(), bytes.end())};
}

}  // namespace

VirtioBlock::VirtioBlock(PciBus& pci, unsigned slot, cpu::Clock& clock, Disk& disk)
    : disk_(disk), slot_(slot), transport_(pci, slot, clock, describe(disk), *this) {}

// The status is the last byte that the device may write.
bool VirtioBlock::serve(unsigned /*queue*/, VirtioChain& chain) {
  if (chain.readable() < sizeof(Header) || chain.writable() == 0) {
    return false;
  }
  const Status status = execute(chain);
  chain.skip_writable(chain.writable() - 1);
  return chain.write(bytes_of(status));
}

VirtioBlock::Status VirtioBlock::execute(VirtioChain& chain) {
  const auto status_of = [](bool worked) { return worked ? Status::kOk : Status::kIoError; };
  Header header = {};
  if (!chain.read(std::as_writable_bytes(std::span(&header, 1)))) {
    return Status::kIoError;
  }
  switch (header.type) {
    case kRead:
      return status_of(transfer(chain, header.sector, false));
    case kWrite:
      // A driver that cannot flush expects every write to last.
      return status_of(transfer(chain, header.sector, true) &&
                       (transport_.driver_accepted(kHasFlush) || disk_.flush()));
    case kFlush:
      return status_of(disk_.flush());
    case kGetSerial: {
      std::string serial = fmt::format("SVA-VIRTIO-{}", slot_);
      serial.resize(std::min<std::uint64_t>(kSerialSize, chain.writable() - 1));
      return status_of(chain.write(text_bytes(serial)));
    }
    default:
      return Status::kUnsupported;
  }
}

bool VirtioBlock::transfer(VirtioChain& chain, std::uint64_t sector, bool to_disk) {
  const std::uint64_t size = to_disk ? chain.readable() : chain.writable() - 1;
  if (size % Disk::kSectorSize != 0 || size > std::uint64_t{kLargestSegment} * kMostSegments ||
      sector > disk_.size() / Disk::kSectorSize ||
      !disk_.contains(sector * Disk::kSectorSize, size)) {
    return false;
  }
  std::array<std::byte, 65536> buffer;
  for (std::uint64_t done = 0; done < size; done += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), size - done));
    const std::uint64_t offset = sector * Disk::kSectorSize + done;
    if (!(to_disk ? chain.read(piece) && disk_.write(offset, piece)
                  : disk_.read(offset, piece) && chain.write(piece))) {
      return false;
    }
  }
  return true;
}

}  // namespace emulator
