// virtio-rng, which hands out the run's random stream.
#pragma once

#include <cstdint>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/virtio/transport.h"
#include "emulator/random_stream.h"

namespace emulator {

class VirtioEntropy final : private VirtioDevice {
 public:
  static constexpr std::uint64_t kMostForRequest = 4096;

  // Attaches itself as function 0 of the slot.
  VirtioEntropy(PciBus& pci, unsigned slot, cpu::Clock& clock, RandomStream& random);

  void visit(cpu::StateVisitor& visitor) { transport_.visit(visitor); }

 private:
  bool serve(unsigned queue, VirtioChain& chain) override;

  RandomStream& random_;
  VirtioTransport transport_;
};

}  // namespace emulator
