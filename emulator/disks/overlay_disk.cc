#include "emulator/disks/overlay_disk.h"

#include <algorithm>
#include <array>
#include <utility>

#include "emulator/input_error.h"

namespace emulator {
namespace {

constexpr std::uint64_t kEndOfBlocks = ~std::uint64_t{0};

}  // namespace

OverlayDisk::OverlayDisk(std::unique_ptr<Image> image, const DiskOptions& options)
    : FileDisk(*image, options),
      image_(std::move(image)),
      blocks_(HostFile::temporary("disk's overlay")) {}

bool OverlayDisk::is_written(std::uint64_t block) const {
  const auto group = written_.find(block / kBlocksPerGroup);
  return group != written_.end() && group->second[block % kBlocksPerGroup];
}

void OverlayDisk::store_blocks(std::uint64_t first, ByteView contents) {
  blocks_.write(first * kBlockSize, contents);
  for (std::uint64_t block = first; block < first + contents.size() / kBlockSize; ++block) {
    written_[block / kBlocksPerGroup].set(block % kBlocksPerGroup);
  }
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

void OverlayDisk::visit(cpu::StateVisitor& visitor) {
  std::uint64_t listed_size = size();
  visitor.field("size", listed_size);
  if (listed_size != size()) {
    throw InputError("the saved state is from a disk of another size");
  }
  if (visitor.loading()) {
    load(visitor);
  } else {
    save(visitor);
  }
}

void OverlayDisk::save(cpu::StateVisitor& visitor) {
  std::array<std::byte, kBlockSize> contents;
  for (const auto& [group, bits] : written_) {
    for (std::uint64_t bit = 0; bit < kBlocksPerGroup; ++bit) {
      if (bits[bit]) {
        std::uint64_t block = group * kBlocksPerGroup + bit;
        blocks_.read(block * kBlockSize, contents);
        visitor.field("block", block);
        visitor.bytes("contents", contents);
      }
    }
  }
  std::uint64_t end = kEndOfBlocks;
  visitor.field("block", end);
}

void OverlayDisk::load(cpu::StateVisitor& visitor) {
  written_.clear();
  blocks_.resize(0);
  std::array<std::byte, kBlockSize> contents;
  for (;;) {
    std::uint64_t block = 0;
    visitor.field("block", block);
    if (block == kEndOfBlocks) {
      return;
    }
    if (block >= round_up(size(), kBlockSize) / kBlockSize) {
      throw InputError("the saved state holds a block that this disk does not have");
    }
    visitor.bytes("contents", contents);
    store_blocks(block, contents);
  }
}

}  // namespace emulator
