// An Intel VT-d remapping unit in legacy mode, for every device: its registers and its queue of
// invalidations. Each command is complete when the write that gives it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/vtd/faults.h"
#include "emulator/devices/vtd/interrupt_remapper.h"
#include "emulator/devices/vtd/translator.h"
#include "emulator/memory/dma_gate.h"
#include "emulator/memory/memory_device.h"

namespace emulator::vtd {

class Unit final : public MemoryDevice, private Iommu {
 public:
  explicit Unit(DmaGate& gate);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  // Only aligned accesses of four or eight bytes reach a register.
  void read_memory(std::uint64_t offset, std::span<std::byte> data) override;
  void write_memory(std::uint64_t offset, std::span<const std::byte> data) override;

  void visit(cpu::StateVisitor& visitor);

 private:
  struct State {
    std::uint64_t root_register = 0;
    cpu::Physical root;  // what that held when it was last set
    std::uint64_t context_command = 0;
    std::uint64_t pages_to_invalidate = 0;
    std::uint64_t iotlb_command = 0;
    std::uint64_t queue_head = 0;
    std::uint64_t queue_tail = 0;
    std::uint64_t queue = 0;
    std::uint64_t interrupt_table_register = 0;
    std::uint32_t status = 0;
    std::uint32_t completion_status = 0;
  };

  std::optional<Target> translate(const DmaAccess& request, const Tables& tables) override;
  std::optional<cpu::InterruptMessage> remap(DeviceId device, Msi message,
                                             const Tables& tables) override;
  std::optional<cpu::Physical> look_up(const DmaAccess& request,
                                       const Tables& tables) const override;

  std::uint32_t read(unsigned offset) const;
  std::uint64_t read_wide(unsigned offset) const;
  void write(unsigned offset, std::uint32_t value);
  void write_half(unsigned offset, std::uint32_t value);
  void obey(std::uint32_t command);
  void invalidate_by_register();
  void run_queue();
  bool execute(const WideEntry& descriptor);
  bool complete_wait(const WideEntry& descriptor);

  DmaGate& gate_;
  Dma dma_;
  FaultLog faults_;
  Event completion_;
  Translator translator_;
  InterruptRemapper interrupts_;
  State state_;
};

}  // namespace emulator::vtd
