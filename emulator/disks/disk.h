// A disk as a storage device sees it: a row of bytes, whatever file format lies behind it.
//
// Nothing here throws or ends the run for a guest's request. False means that the range is not
// within the disk, the image is damaged there or the host failed, and the device then gives the
// guest an I/O error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "cpu-model/state_visitor.h"
#include "emulator/bytes.h"

namespace emulator {

class PagedState;

class Disk {
 public:
  static constexpr std::uint64_t kSectorSize = 512;
  static constexpr std::uint64_t kIsoSectorSize = 2048;

  Disk() = default;
  virtual ~Disk() = default;
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;

  // In bytes: a whole number of sectors, and at least one.
  virtual std::uint64_t size() const = 0;
  // Whether it held an ISO 9660 volume when it was opened, and so belongs in a CD drive.
  virtual bool is_iso() const = 0;
  // Whether the guest is told that every write will fail.
  virtual bool is_read_only() const { return false; }

  // Any offset and length are safe, aligned or not. After a failure, `into` or the range that was
  // to be written may hold part of the data.
  [[nodiscard]] virtual bool read(std::uint64_t offset, std::span<std::byte> into) = 0;
  [[nodiscard]] virtual bool write(std::uint64_t offset, ByteView data) = 0;
  // Makes earlier writes last, if they are to outlive the run at all.
  [[nodiscard]] virtual bool flush() = 0;

  // Lists what the guest has written. Throws InputError if the state does not fit this disk.
  virtual void visit(cpu::StateVisitor& visitor) = 0;
  // The same state, if it is kept in pages.
  virtual PagedState* pages() { return nullptr; }
  // Equal for disks that held the same when they were opened. The first call may read a whole
  // image, and throw InputError; with write-through it must come before the first write.
  virtual std::string identity() { return std::to_string(size()); }

  bool contains(std::uint64_t offset, std::uint64_t length) const {
    return offset <= size() && length <= size() - offset;
  }
};

}  // namespace emulator
