// The tables that translate DMA, in their legacy format: root, context and second-level paging.
// Reading them changes nothing.
#pragma once

#include <cstdint>
#include <variant>

#include "cpu-model/address.h"
#include "emulator/devices/vtd/faults.h"
#include "emulator/memory/dma_gate.h"

namespace emulator::vtd {

inline constexpr unsigned kAddressWidth = 48;  // of both bus and physical addresses
inline constexpr std::uint64_t kFrameBits = (std::uint64_t{1} << kAddressWidth) - cpu::kPageSize;

using Domain = std::uint16_t;

// The number of address bits within a page of this level, where 1 is 4 KiB.
constexpr unsigned shift_of(unsigned level) {
  return cpu::kPageShift + (9 * (level - 1));
}

// Root, context and interrupt entries, and the descriptors of the invalidation queue.
struct WideEntry {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
};

struct Context {
  cpu::Physical table;
  std::uint32_t levels = 0;  // 0 for no context at all
  Domain domain = 0;
  bool passes_through = false;
  bool is_quiet = false;
};

struct Mapping {
  cpu::Physical frame;
  std::uint32_t level = 0;  // 0 for no mapping at all
  std::uint32_t rights = 0;

  bool permits(cpu::Access access) const;
  cpu::Physical target_of(BusAddress address) const;
};

template <typename T>
using OrFault = std::variant<T, Fault>;

OrFault<Context> read_context(cpu::Physical root, DeviceId device, const Iommu::Tables& tables);
// The address must lie within the context's width. Gives only a mapping that permits the access.
OrFault<Mapping> walk(const Context& context, BusAddress address, cpu::Access access,
                      const Iommu::Tables& tables);
Fault lack_of_rights(const Context& context, cpu::Access access);

}  // namespace emulator::vtd
