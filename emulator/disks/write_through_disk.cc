#include "emulator/disks/write_through_disk.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <utility>

#include "emulator/disks/format.h"

namespace emulator {

WriteThroughDisk::WriteThroughDisk(RawImage image, const DiskOptions& options)
    : FileDisk(image, options), image_(std::move(image)) {}

void WriteThroughDisk::read_or_throw(std::uint64_t offset, std::span<std::byte> into) {
  image_.read(offset, into);
}

void WriteThroughDisk::write_or_throw(std::uint64_t offset, ByteView data) {
  // A guest that wrote a qcow2 header could name a host file, and read it in the next run.
  if (offset < kSectorSize) {
    std::array<std::byte, kSectorSize> sector;
    image_.read(0, sector);
    std::copy_n(data.begin(), std::min(data.size(), kSectorSize - offset), sector.begin() + offset);
    if (has_format_signature(sector)) {
      image_.file().refuse("was kept from a write that would make it pass for another format");
    }
  }
  image_.file().write(offset, data);
  hash_of_writes_ = XXH3_64bits_withSeed(data.data(), data.size(), hash_of_writes_ + offset);
}

void WriteThroughDisk::flush_or_throw() {
  image_.file().sync();
}

void WriteThroughDisk::visit(cpu::StateVisitor& visitor) {
  if (visitor.loading()) {
    image_.file().refuse("is written through, so it cannot go back to a saved state");
  }
  // No overlay starts like this, so none will load it.
  std::uint64_t no_size = 0;
  visitor.field("size", no_size);
  visitor.field("hash of writes", hash_of_writes_);
}

}  // namespace emulator
