// What the disks on host files share: they check each request's range, and turn the InputError of
// a damaged image or a failing host into a value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "emulator/bytes.h"
#include "emulator/disks/disk.h"
#include "emulator/disks/image.h"
#include "emulator/disks/open_disk.h"

namespace emulator {

class FileDisk : public Disk {
 public:
  std::uint64_t size() const final { return size_; }
  bool is_iso() const final { return is_iso_; }
  bool read(std::uint64_t offset, std::span<std::byte> into) final;
  bool write(std::uint64_t offset, ByteView data) final;
  bool flush() final;

 protected:
  // Takes its size from `image`, padded to a whole sector.
  FileDisk(Image& image, const DiskOptions& options);

 private:
  // These get only ranges within the disk, and throw InputError.
  virtual void read_or_throw(std::uint64_t offset, std::span<std::byte> into) = 0;
  virtual void write_or_throw(std::uint64_t offset, ByteView data) = 0;
  virtual void flush_or_throw() = 0;

  template <typename Action>
  bool attempt(Action action);

  bool is_iso_;
  std::uint64_t size_;
  std::function<void(const std::string&)> on_failure_;
};

}  // namespace emulator
