#include "emulator/devices/virtio/entropy.h"

#include <algorithm>

namespace emulator {

VirtioEntropy::VirtioEntropy(PciBus& pci, unsigned slot, cpu::Clock& clock, RandomStream& random)
    : random_(random),
      transport_(pci, slot, clock,
                 {.name = "virtio-rng",
                  .pci_device = 0x1005,
                  .pci_class = 0x00ff00,
                  .virtio_type = 4,
                  .features = 0,
                  .queues = 1,
                  .configuration = {}},
                 *this) {}

bool VirtioEntropy::serve(unsigned /*queue*/, VirtioChain& chain) {
  Bytes bytes(std::min(chain.writable(), kMostForRequest));
  std::ranges::generate(bytes, [this] { return std::byte{random_.next()}; });
  chain.write(bytes);
  return true;
}

}  // namespace emulator
