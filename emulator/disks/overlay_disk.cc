#include "emulator/disks/overlay_disk.h"

#include <algorithm>
#include <array>
#include <utility>

namespace emulator {

OverlayDisk::OverlayDisk(std::unique_ptr<Image> image, const DiskOptions& options)
    : FileDisk(*image, options),
      image_(std::move(image)),
      blocks_(HostFile::temporary("disk's overlay")) {}

void OverlayDisk::set_page(std::uint64_t number, ByteView contents) {
  if (contents.empty()) {
    note_change(number * kBlockSize, kBlockSize, /*written=*/false);
  } else {
    store_blocks(number, contents);
  }
}

void OverlayDisk::store_blocks(std::uint64_t first, ByteView contents) {
  blocks_.write(first * kBlockSize, contents);
  note_change(first * kBlockSize, contents.size());
}

void OverlayDisk::read_or_throw(std::uint64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const bool written = is_written(offset / kBlockSize);
    std::uint64_t length = kBlockSize - offset % kBlockSize;
    while (length < into.size() && is_written((offset + length) / kBlockSize) == written) {
      length += kBlockSize;
    }
    const auto piece = into.first(std::min(length, into.size()));
    if (written) {
      blocks_.read(offset, piece);
    } else {
      image_->read(offset, piece);
    }
    offset += piece.size();
    into = into.subspan(piece.size());
  }
}

void OverlayDisk::write_or_throw(std::uint64_t offset, ByteView data) {
  while (!data.empty()) {
    const std::uint64_t block = offset / kBlockSize;
    const std::uint64_t skip = offset % kBlockSize;
    std::uint64_t length = std::min(data.size(), kBlockSize - skip);
    if (length == kBlockSize) {
      length = data.size() / kBlockSize * kBlockSize;
      store_blocks(block, data.first(length));
    } else if (is_written(block)) {
      blocks_.write(offset, data.first(length));
      note_change(offset, length);
    } else {
      std::array<std::byte, kBlockSize> contents;
      image_->read(offset - skip, contents);
      std::ranges::copy(data.first(length), contents.begin() + skip);
      store_blocks(block, contents);
    }
    offset += length;
    data = data.subspan(length);
  }
}

}  // namespace emulator
