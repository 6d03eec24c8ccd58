// A disk that leaves its image alone. Written blocks lie at their own offsets in a sparse temporary
// file, and RAM holds only a word for each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "emulator/disks/file_disk.h"
#include "emulator/disks/host_file.h"
#include "emulator/disks/image.h"

namespace emulator {

class OverlayDisk final : public FileDisk {
 public:
  OverlayDisk(std::unique_ptr<Image> image, const DiskOptions& options);

  void set_page(std::uint64_t number, ByteView contents) override;

 private:
  Image& image() override { return *image_; }
  void read_or_throw(std::uint64_t offset, std::span<std::byte> into) override;
  void write_or_throw(std::uint64_t offset, ByteView data) override;
  void flush_or_throw() override {}  // nothing outlives the run

  void store_blocks(std::uint64_t first, ByteView contents);

  std::unique_ptr<Image> image_;
  HostFile blocks_;
};

}  // namespace emulator
