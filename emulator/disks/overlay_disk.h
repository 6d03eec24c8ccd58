// A disk that leaves its image alone. Written blocks lie at their own offsets in a sparse temporary
// file, and RAM holds only one bit for each block.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "emulator/disks/file_disk.h"
#include "emulator/disks/host_file.h"
#include "emulator/disks/image.h"

namespace emulator {

class OverlayDisk final : public FileDisk {
 public:
  OverlayDisk(std::unique_ptr<Image> image, const DiskOptions& options);

  // The disk's size, then each written block's number and contents in order, then all ones.
  void visit(cpu::StateVisitor& visitor) override;

 private:
  static constexpr std::uint64_t kBlockSize = 4096;
  static constexpr std::uint64_t kBlocksPerGroup = 8192;

  void read_or_throw(std::uint64_t offset, std::span<std::byte> into) override;
  void write_or_throw(std::uint64_t offset, ByteView data) override;
  void flush_or_throw() override {}  // nothing outlives the run

  bool is_written(std::uint64_t block) const;
  void store_blocks(std::uint64_t first, ByteView contents);
  void save(cpu::StateVisitor& visitor);
  void load(cpu::StateVisitor& visitor);

  std::unique_ptr<Image> image_;
  HostFile blocks_;
  std::map<std::uint64_t, std::bitset<kBlocksPerGroup>> written_;
};

}  // namespace emulator
