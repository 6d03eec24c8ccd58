#include "emulator/disks/volume.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "emulator/bytes.h"
#include "emulator/disks/disk.h"

namespace emulator {
namespace {

constexpr std::uint64_t kIsoDescriptorOffset = 16 * Disk::kIsoSectorSize;
constexpr std::string_view kIsoSignature = "CD001\1";

// Each of these gives a size in bytes, or 0 if there is no such structure.

std::uint64_t size_by_iso_volume(const HostFile& file) {
  constexpr std::size_t kBlockCount = 80;
  constexpr std::size_t kBlockSize = 128;
  const Bytes descriptor = file.read_up_to(kIsoDescriptorOffset, Disk::kIsoSectorSize);
  const bool is_primary = read_at<std::uint8_t>(descriptor, 0) == 1;
  if (!is_primary || !as_text(descriptor).substr(1).starts_with(kIsoSignature)) {
    return 0;
  }
  return std::uint64_t{read_at<std::uint32_t>(descriptor, kBlockCount).value_or(0)} *
         read_at<std::uint16_t>(descriptor, kBlockSize).value_or(0);
}

std::uint64_t size_by_gpt(const HostFile& file) {
  constexpr std::size_t kBackupHeaderSector = 32;
  const Bytes header = file.read_up_to(Disk::kSectorSize, Disk::kSectorSize);
  const auto last_sector = read_at<std::uint64_t>(header, kBackupHeaderSector);
  if (!as_text(header).starts_with("EFI PART") || !last_sector ||
      *last_sector >= Image::kMaxSize / Disk::kSectorSize) {
    return 0;
  }
  return (*last_sector + 1) * Disk::kSectorSize;
}

std::uint64_t size_by_mbr(const HostFile& file) {
  struct Partition {
    std::uint8_t status;
    std::array<std::uint8_t, 3> first_chs;
    std::uint8_t type;
    std::array<std::uint8_t, 3> last_chs;
    std::uint32_t first_sector;
    std::uint32_t sector_count;
  };
  constexpr std::size_t kTable = 446;
  constexpr std::uint8_t kActive = 0x80;
  constexpr std::uint8_t kProtectsGpt = 0xee;

  const Bytes sector = file.read_up_to(0, Disk::kSectorSize);
  if (read_at<std::uint16_t>(sector, Disk::kSectorSize - 2) != 0xaa55) {
    return 0;
  }
  const auto partitions = *read_at<std::array<Partition, 4>>(sector, kTable);
  std::uint64_t end = 0;
  for (const Partition& partition : partitions) {
    if (partition.status != 0 && partition.status != kActive) {
      return 0;  // boot code, not a table
    }
    // BSD boot blocks carry a made-up partition that starts at sector 0.
    if (partition.type != 0 && partition.type != kProtectsGpt && partition.first_sector != 0) {
      end = std::max(end, std::uint64_t{partition.first_sector} + partition.sector_count);
    }
  }
  return end * Disk::kSectorSize;
}

}  // namespace

bool holds_iso_volume(Image& image) {
  std::array<std::byte, kIsoSignature.size()> signature;
  image.read(kIsoDescriptorOffset + 1, signature);
  return as_text(signature) == kIsoSignature;
}

void check_raw_is_whole(const HostFile& file) {
  const auto check = [&](std::string_view witness, std::uint64_t size) {
    if (size > file.size()) {
      file.refuse(fmt::format("is truncated: it has {} bytes, but its {} needs {}", file.size(),
                              witness, size));
    }
  };
  // The partition table of a hybrid ISO may count padding that a copy from a CD lacks.
  if (const std::uint64_t size = size_by_iso_volume(file); size != 0) {
    check("ISO 9660 volume", size);
    return;
  }
  check("GPT", size_by_gpt(file));
  check("partition table", size_by_mbr(file));
}

}  // namespace emulator
