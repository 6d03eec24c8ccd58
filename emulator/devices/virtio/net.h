// virtio-net: plain Ethernet frames on one pair of queues, with no offloads.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/bytes.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/virtio/transport.h"

namespace emulator {

class VirtioNet final : private VirtioDevice {
 public:
  static constexpr std::size_t kLongestFrame = 1518;
  // Frames wait in the card for the guest's buffers, so that offering one never touches memory.
  static constexpr std::size_t kMostWaiting = 64;

  // Attaches itself as function 0 of the slot. `transmit` is called between steps.
  VirtioNet(PciBus& pci, unsigned slot, cpu::Clock& clock, std::function<void(ByteView)> transmit);

  bool has_room() const { return waiting_.size() < kMostWaiting; }
  // Only if it has room, and no longer than kLongestFrame.
  void receive(ByteView frame);

  void visit(cpu::StateVisitor& visitor);

 private:
  bool has_use_for(unsigned queue) const override;
  bool serve(unsigned queue, VirtioChain& chain) override;

  std::function<void(ByteView)> transmit_;
  std::deque<Bytes> waiting_;
  VirtioTransport transport_;
};

}  // namespace emulator
