// virtio-blk: reads, writes, flushes and a serial number, on one queue.
#pragma once

#include <cstdint>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/virtio/transport.h"
#include "emulator/disks/disk.h"

namespace emulator {

class VirtioBlock final : private VirtioDevice {
 public:
  // The driver is told both. A request for more than their product fails, which bounds the work
  // between two steps. FreeBSD refuses a device whose segments are smaller than 1 MiB.
  static constexpr std::uint32_t kLargestSegment = 1U << 20;
  static constexpr std::uint32_t kMostSegments = 126;

  // Attaches itself as function 0 of the slot. The disk's owner keeps it alive and visits it.
  VirtioBlock(PciBus& pci, unsigned slot, cpu::Clock& clock, Disk& disk);

  void visit(cpu::StateVisitor& visitor) { transport_.visit(visitor); }

 private:
  enum class Status : std::uint8_t { kOk, kIoError, kUnsupported };

  bool serve(unsigned queue, VirtioChain& chain) override;
  Status execute(VirtioChain& chain);
  bool transfer(VirtioChain& chain, std::uint64_t sector, bool to_disk);

  Disk& disk_;
  unsigned slot_;
  VirtioTransport transport_;
};

}  // namespace emulator
