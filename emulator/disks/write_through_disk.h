// A disk whose writes change its raw image.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "emulator/disks/file_disk.h"
#include "emulator/disks/image.h"

namespace emulator {

class WriteThroughDisk final : public FileDisk {
 public:
  // The file is open for writing and holds whole sectors.
  WriteThroughDisk(RawImage image, const DiskOptions& options);

  // Lists a hash of the writes, for digests. Loading is refused, because writes cannot be undone.
  void visit(cpu::StateVisitor& visitor) override;

 private:
  void read_or_throw(std::uint64_t offset, std::span<std::byte> into) override;
  void write_or_throw(std::uint64_t offset, ByteView data) override;
  void flush_or_throw() override;

  RawImage image_;
  std::uint64_t hash_of_writes_ = 0;
};

}  // namespace emulator
