// Virtio's legacy PCI transport: registers in an I/O BAR, split rings, and INTx. A kind of device
// implements `VirtioDevice` and owns one of these.
//
// Requests are served one for each queue and `kLatency`, between two steps. A malformed one stops
// the device until the driver resets it.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/bytes.h"
#include "emulator/devices/pci_bus.h"
#include "emulator/devices/pci_function.h"
#include "emulator/devices/virtio/chain.h"
#include "emulator/devices/virtio/queue.h"

namespace emulator {

class VirtioDevice {
 public:
  virtual ~VirtioDevice() = default;
  // While false, the queue's requests wait. The device calls `schedule` when that changes.
  virtual bool has_use_for(unsigned /*queue*/) const { return true; }
  // False if the request is too malformed to be answered. It must bound its own work.
  virtual bool serve(unsigned queue, VirtioChain& chain) = 0;
};

class VirtioTransport {
 public:
  static constexpr cpu::Time kLatency{5'000};

  struct Description {
    std::uint16_t pci_device;
    std::uint32_t pci_class;
    std::uint16_t virtio_type;
    std::uint32_t features;  // the device's own
    unsigned queues;
    Bytes configuration;  // read-only
  };

  VirtioTransport(PciBus& pci, unsigned slot, cpu::Clock& clock, Description description,
                  VirtioDevice& device);
  VirtioTransport(const VirtioTransport&) = delete;
  VirtioTransport& operator=(const VirtioTransport&) = delete;

  bool driver_accepted(std::uint32_t feature) const { return (state_.features & feature) != 0; }
  // Looks at the queues after the latency.
  void schedule();

  void visit(cpu::StateVisitor& visitor);

 private:
  struct State {
    std::uint32_t features = 0;
    std::uint16_t selected_queue = 0;
    std::uint8_t status = 0;
    std::uint8_t interrupt_causes = 0;
  };

  std::uint32_t offered_features() const;
  VirtioQueue* selected_queue();
  std::uint32_t read(unsigned offset, unsigned size);
  void write(unsigned offset, std::uint32_t value);
  void reset();
  void work();
  void serve(unsigned queue);
  void interrupt(std::uint8_t cause);

  cpu::Clock& clock_;
  cpu::TimerId timer_;
  Description description_;
  VirtioDevice& device_;
  PciFunction function_;
  std::vector<VirtioQueue> queues_;
  State state_;
  bool timer_armed_ = false;
};

}  // namespace emulator
