// The guest's buffers for one virtio request, as two streams of bytes: one that the device reads,
// then one that it writes. Where one buffer ends and the next begins means nothing to a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "emulator/bytes.h"
#include "emulator/devices/pci_function.h"
#include "emulator/memory/dma.h"

namespace emulator {

class VirtioChain {
 public:
  struct Buffer {
    BusAddress first;
    std::uint64_t size = 0;

    BusAddress end() const { return first + size; }
  };

  VirtioChain(PciFunction& function, DmaJob job) : function_(function), job_(job) {}

  // False if a readable buffer follows a writable one, or the buffer wraps round the address space.
  bool add(Buffer buffer, bool writable);

  // What is left of each. The guest chooses these, so they must never size an allocation.
  std::uint64_t readable() const { return readable_.size; }
  std::uint64_t writable() const { return writable_.size; }

  // These take the next bytes of a stream, and stop at its end, or with false at a bus error.
  bool read(std::span<std::byte> into);
  bool write(ByteView data);
  void skip_writable(std::uint64_t size);
  // How much the guest may rely on: what was written before any skip, unless a write failed.
  std::uint32_t written() const { return written_; }

 private:
  struct Stream {
    std::vector<Buffer> buffers;
    std::size_t next = 0;
    std::uint64_t size = 0;

    // From one buffer. It is empty only at the end.
    Buffer take(std::uint64_t most);
  };

  PciFunction& function_;
  DmaJob job_;
  Stream readable_;
  Stream writable_;
  std::uint32_t written_ = 0;
  bool skipped_ = false;
};

}  // namespace emulator
