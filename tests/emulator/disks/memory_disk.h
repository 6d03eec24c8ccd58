// A disk in memory, for testing devices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "emulator/bytes.h"
#include "emulator/disks/disk.h"

namespace emulator {

class MemoryDisk final : public Disk {
 public:
  explicit MemoryDisk(std::uint64_t byte_count, bool iso = false)
      : contents(byte_count), iso_(iso) {}

  std::uint64_t size() const override { return contents.size(); }
  bool is_iso() const override { return iso_; }

  bool read(std::uint64_t offset, std::span<std::byte> into) override {
    if (failing || !contains(offset, into.size())) {
      return false;
    }
    std::copy_n(contents.data() + offset, into.size(), into.begin());
    return true;
  }

  bool write(std::uint64_t offset, ByteView data) override {
    if (failing || !contains(offset, data.size())) {
      return false;
    }
    std::ranges::copy(data, contents.data() + offset);
    return true;
  }

  bool flush() override {
    ++flushes;
    return !failing;
  }

  void visit(cpu::StateVisitor& visitor) override { visitor.bytes("contents", contents); }

  Bytes contents;
  bool failing = false;
  int flushes = 0;

 private:
  bool iso_;
};

}  // namespace emulator
