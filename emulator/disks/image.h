// The read-only contents of a disk, as one file format gives them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "emulator/disks/digest.h"
#include "emulator/disks/host_file.h"

namespace emulator {

class Image {
 public:
  // The overlay is a sparse file of the disk's size, which ext4 must be able to hold.
  static constexpr std::uint64_t kMaxSize = std::uint64_t{8} << 40;

  virtual ~Image() = default;

  virtual std::uint64_t size() const = 0;
  // Of every file that it is read from. Throws InputError.
  virtual std::string digest() = 0;

  // Whatever lies beyond the end reads as zeros. Throws InputError.
  void read(std::uint64_t offset, std::span<std::byte> into) {
    const std::uint64_t within = offset < size() ? std::min(into.size(), size() - offset) : 0;
    read_within(offset, into.first(within));
    std::ranges::fill(into.subspan(within), std::byte{0});
  }

 private:
  virtual void read_within(std::uint64_t offset, std::span<std::byte> into) = 0;
};

class RawImage final : public Image {
 public:
  explicit RawImage(HostFile file) : file_(std::move(file)) {}

  std::uint64_t size() const override { return file_.size(); }
  std::string digest() override { return digest_of(file_); }
  HostFile& file() { return file_; }

 private:
  void read_within(std::uint64_t offset, std::span<std::byte> into) override {
    file_.read(offset, into);
  }

  HostFile file_;
};

}  // namespace emulator
