#include "emulator/disks/write_through_disk.h"

#include <utility>

namespace emulator {

WriteThroughDisk::WriteThroughDisk(RawImage image, const DiskOptions& options)
    : FileDisk(image, options),
      image_(std::move(image)),
      before_replacing_(options.before_replacing) {}

void WriteThroughDisk::read_or_throw(std::uint64_t offset, std::span<std::byte> into) {
  image_.read(offset, into);
}

void WriteThroughDisk::write_or_throw(std::uint64_t offset, ByteView data) {
  if (data.empty()) {
    return;
  }
  if (before_replacing_) {
    tell_what_is_replaced(offset, data.size());
  }
  image_.file().write(offset, data);
  note_change(offset, data.size());
}

void WriteThroughDisk::tell_what_is_replaced(std::uint64_t offset, std::uint64_t length) {
  const std::uint64_t end = round_up(offset + length, kBlockSize) / kBlockSize;
  for (std::uint64_t block = offset / kBlockSize; block < end; ++block) {
    const std::uint64_t first = block;
    while (block < end && !is_written(block)) {
      ++block;
    }
    if (block != first) {
      Bytes old((block - first) * kBlockSize);
      image_.read(first * kBlockSize, old);
      before_replacing_(image_.file().path(), first * kBlockSize, old);
    }
  }
}

void WriteThroughDisk::flush_or_throw() {
  image_.file().sync();
}

void WriteThroughDisk::set_page(std::uint64_t /*number*/, ByteView /*contents*/) {
  image_.file().refuse("is written through, so it cannot go back to a saved state");
}

}  // namespace emulator
