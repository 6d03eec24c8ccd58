// A split virtqueue in the legacy layout. It reads each descriptor once, so a guest gains nothing
// by changing one later, and follows no more than `kSize` of them for a request.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_function.h"
#include "emulator/devices/virtio/chain.h"

namespace emulator {

class VirtioQueue {
 public:
  static constexpr std::uint16_t kSize = 256;

  struct Request {
    std::uint16_t head;
    VirtioChain chain;
  };

  explicit VirtioQueue(const PciFunction& function) : function_(function) {}

  // The page where the rings begin, or 0 for none. Setting it starts the queue afresh.
  std::uint32_t frame() const { return state_.frame; }
  void set_frame(std::uint32_t frame) { state_ = {.frame = frame}; }

  bool has_request() const;
  // Only if it has one. Gives nothing if the ring or the chain is malformed.
  std::optional<Request> take();
  void give_back(const Request& request);
  bool wants_interrupt() const;

  void visit(cpu::StateVisitor& visitor) { visitor.field("queue", state_); }

 private:
  struct State {
    std::uint32_t frame = 0;
    std::uint16_t taken = 0;
    std::uint16_t given_back = 0;
  };

  template <typename T>
  T load(cpu::Physical address) const;
  cpu::Physical descriptors() const;
  cpu::Physical available_ring() const;
  cpu::Physical used_ring() const;
  std::uint16_t waiting() const;
  bool gather(std::uint16_t head, VirtioChain& chain) const;

  const PciFunction& function_;
  State state_;
};

}  // namespace emulator
