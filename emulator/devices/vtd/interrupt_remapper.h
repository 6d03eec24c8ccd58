// Looks interrupts up in the guest's table, through a cache that is machine state like the IOTLB.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/vtd/tables.h"

namespace emulator::vtd {

class InterruptRemapper {
 public:
  // Nothing for a message in the compatibility format.
  static std::optional<std::uint32_t> index_of(Msi message);

  // Takes the value of the table's address register.
  void set_table(std::uint64_t table) { table_ = table; }
  bool has_wide_destinations() const;

  // For a message that has an index.
  OrFault<cpu::InterruptMessage> remap(DeviceId device, Msi message, const Iommu::Tables& tables);
  // Drops the entries whose index differs from this one in its low `mask` bits at most.
  void invalidate(std::uint32_t index, unsigned mask);

  void visit(cpu::StateVisitor& visitor);

 private:
  struct Cached {
    std::uint64_t index = 0;
    WideEntry entry = {};  // or not present
  };

  OrFault<WideEntry> entry_at(std::uint32_t index, const Iommu::Tables& tables);

  std::uint64_t table_ = 0;
  std::array<Cached, 64> cache_ = {};
};

}  // namespace emulator::vtd
