// The read-only disk that holds a shared folder's image. Its size is the same for every image, so
// a saved guest can go on with another.
#pragma once

#include <algorithm>
#include <utility>

#include "emulator/disks/disk.h"
#include "emulator/disks/share.h"

namespace emulator {

class ShareDisk final : public Disk {
 public:
  explicit ShareDisk(ShareImage image) : image_(std::move(image)) {}

  std::uint64_t size() const override { return kMaxShareSize; }
  bool is_iso() const override { return true; }
  bool is_read_only() const override { return true; }

  bool read(std::uint64_t offset, std::span<std::byte> into) override {
    const ByteView rest = ByteView(*image_).subspan(std::min(offset, image_->size()));
    const auto end = std::copy_n(rest.begin(), std::min(rest.size(), into.size()), into.begin());
    std::fill(end, into.end(), std::byte{0});
    return contains(offset, into.size());
  }
  bool write(std::uint64_t /*offset*/, ByteView /*data*/) override { return false; }
  bool flush() override { return true; }
  void visit(cpu::StateVisitor& /*visitor*/) override {}

 private:
  ShareImage image_;
};

}  // namespace emulator
