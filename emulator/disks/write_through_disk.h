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

  // Refused, because an image is never taken back to a saved state.
  void set_page(std::uint64_t number, ByteView contents) override;

 private:
  Image& image() override { return image_; }
  void read_or_throw(std::uint64_t offset, std::span<std::byte> into) override;
  void write_or_throw(std::uint64_t offset, ByteView data) override;
  void flush_or_throw() override;

  void tell_what_is_replaced(std::uint64_t offset, std::uint64_t length);

  RawImage image_;
  decltype(DiskOptions::before_replacing) before_replacing_;
};

}  // namespace emulator
