// A split virtqueue. It reads each descriptor once, so a guest gains nothing by changing one later,
// and follows no more than `kSize` of them for a request.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_function.h"
#include "emulator/devices/virtio/chain.h"

namespace emulator {

class VirtioQueue {
 public:
  static constexpr std::uint16_t kSize = 256;  // unless the driver asks for less

  enum Part : std::uint8_t { kDescriptors, kAvailableRing, kUsedRing };
  struct Layout {
    std::array<BusAddress, 3> parts = {};  // by Part
    std::uint32_t size = kSize;            // a power of two
    std::uint32_t is_enabled = 0;

    // The legacy interface's, from the page where the rings begin, or 0 for none.
    static Layout from_frame(std::uint32_t frame);
  };

  struct Request {
    std::uint16_t head;
    VirtioChain chain;
  };

  VirtioQueue(PciFunction& function, unsigned index) : function_(function), index_(index) {}

  const Layout& layout() const { return state_.layout; }
  // Starts the queue afresh.
  void set_layout(const Layout& layout) { state_ = {.layout = layout}; }

  // For the driver's notification, which answers for the requests that are new since the last.
  void note_requests();
  // Gives nothing if the ring is malformed or out of reach.
  std::optional<std::uint16_t> waiting();
  // Only if one waits. Gives nothing if its chain is malformed or out of reach.
  std::optional<Request> take();
  // False if the ring is out of reach.
  bool give_back(const Request& request);
  bool wants_interrupt();

  void visit(cpu::StateVisitor& visitor) { visitor.field("queue", state_); }

 private:
  struct State {
    Layout layout = {};
    std::uint16_t taken = 0;
    std::uint16_t given_back = 0;
    std::uint32_t noted = 0;  // how many of the waiting requests
  };

  // There is one for each place in the ring, and one for the rings themselves.
  DmaJob job_at(unsigned slot) const { return static_cast<DmaJob>((index_ * (kSize + 1)) + slot); }
  DmaJob ring_job() const { return job_at(kSize); }
  BusAddress at(Part part, std::uint64_t offset) const { return layout().parts[part] + offset; }
  template <typename T>
  std::optional<T> load(DmaJob job, BusAddress address);
  bool gather(DmaJob job, std::uint16_t head, VirtioChain& chain);

  PciFunction& function_;
  unsigned index_;
  State state_;
};

}  // namespace emulator
