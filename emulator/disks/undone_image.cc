#include "emulator/disks/undone_image.h"

#include <algorithm>
#include <utility>

#include "emulator/disks/digest.h"
#include "emulator/disks/file_disk.h"

namespace emulator {
namespace {

constexpr std::uint64_t kBlockSize = FileDisk::kBlockSize;

}  // namespace

UndoneImage::UndoneImage(HostFile file)
    : file_(std::move(file)), old_contents_(HostFile::temporary("disk's earlier contents")) {}

void UndoneImage::put_back(std::uint64_t offset, ByteView blocks) {
  // Blocks that do not fit are another image's, which the digest will show.
  if (offset % kBlockSize != 0 || blocks.size() % kBlockSize != 0 || offset >= size()) {
    return;
  }
  old_contents_.write(offset, blocks);
  for (std::uint64_t at = 0; at < blocks.size(); at += kBlockSize) {
    blocks_.insert((offset + at) / kBlockSize);
  }
}

std::string UndoneImage::digest() {
  const auto next_data = [this](std::uint64_t offset) {
    const auto block = blocks_.lower_bound(offset / kBlockSize);
    return std::min(file_.next_data(offset), block == blocks_.end() ? size() : *block * kBlockSize);
  };
  return digest_of(size(), next_data,
                   [this](std::uint64_t offset, std::span<std::byte> into) { read(offset, into); });
}

void UndoneImage::read_within(std::uint64_t offset, std::span<std::byte> into) {
  file_.read(offset, into);
  const std::uint64_t end = offset + into.size();
  for (auto block = blocks_.lower_bound(offset / kBlockSize);
       block != blocks_.end() && *block * kBlockSize < end; ++block) {
    const std::uint64_t first = std::max(offset, *block * kBlockSize);
    const std::uint64_t last = std::min(end, (*block + 1) * kBlockSize);
    old_contents_.read(first, into.subspan(first - offset, last - first));
  }
}

}  // namespace emulator
