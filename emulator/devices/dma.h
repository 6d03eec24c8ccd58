// A device's road to memory: through the gate, with the device named as the requester.
#pragma once

#include <cstddef>
#include <span>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "emulator/memory/gate.h"

namespace emulator {

class Dma {
 public:
  // A PCI function's index is its slot times 8 plus its function number. Others start at 256.
  Dma(MemoryGate& memory, unsigned device_index)
      : memory_(&memory), who_{cpu::Requester::Kind::kDevice, device_index} {}

  // Any address and size are safe. Where there is no memory, reads give all ones.
  void read(cpu::Physical address, std::span<std::byte> data) const {
    memory_->read(who_, address, data);
  }
  void write(cpu::Physical address, std::span<const std::byte> data) const {
    memory_->write(who_, address, data);
  }

 private:
  MemoryGate* memory_;
  cpu::Requester who_;
};

}  // namespace emulator
