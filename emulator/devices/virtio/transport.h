// Virtio's PCI transport: registers in I/O BARs, split rings, and INTx. A kind of device implements
// `VirtioDevice` and owns one of these. Behind an IOMMU it offers virtio 1.0 beside the legacy
// interface, whose drivers would give it physical addresses.
//
// Requests are served one for each queue and `kLatency`, between two steps. A malformed one, or a
// bus error in the rings, stops the device until the driver resets it.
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

  static constexpr std::uint64_t kVersion1 = std::uint64_t{1} << 32;

  struct Description {
    const char* name;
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

  bool driver_accepted(std::uint64_t feature) const { return (state_.features & feature) != 0; }
  // Looks at the queues after the latency.
  void schedule();

  void visit(cpu::StateVisitor& visitor);

 private:
  struct State {
    std::uint64_t features = 0;
    std::uint16_t offered_word = 0;  // of the features, for the modern registers
    std::uint16_t accepted_word = 0;
    std::uint16_t selected_queue = 0;
    std::uint8_t status = 0;
    std::uint8_t interrupt_causes = 0;
  };

  std::uint64_t offered_features() const;
  VirtioQueue* selected_queue();
  std::uint32_t read(unsigned offset, unsigned size);
  void write(unsigned offset, std::uint32_t value);
  void add_modern_registers();
  std::uint32_t read_modern(unsigned offset, unsigned size);
  void write_modern(unsigned offset, std::uint32_t value);
  static void lay_out(VirtioQueue& queue, unsigned offset, std::uint32_t value);
  std::uint32_t read_configuration(unsigned offset, unsigned size) const;
  std::uint8_t take_interrupt_causes();
  void set_status(std::uint8_t value);
  void notify(unsigned queue);
  void reset();
  void work();
  bool serve(unsigned queue);
  void interrupt(std::uint8_t cause);

  cpu::Clock& clock_;
  cpu::TimerId timer_;
  Description description_;
  VirtioDevice& device_;
  PciFunction function_;
  std::vector<VirtioQueue> queues_;
  State state_;
  bool timer_armed_ = false;
  bool held_up_ = false;  // by bus mastering being off
};

}  // namespace emulator
