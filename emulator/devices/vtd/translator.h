// Translates DMA through a context cache and an IOTLB. Both are machine state, since a guest can
// tell what they hold: an entry serves, with the rights that it had, until it is invalidated or
// pushed out. What is not present is never cached.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/vtd/tables.h"

namespace emulator::vtd {

// As both the registers and the queue encode it.
enum class Granularity : std::uint8_t { kReserved, kGlobal, kDomain, kSelected };

// The bits of a source ID that count, where 0 to 3 of its function's are masked.
constexpr unsigned source_bits(unsigned function_mask) {
  return std::array{0xffffU, 0xfffbU, 0xfff9U, 0xfff8U}[function_mask & 3];
}

class Translator {
 public:
  static constexpr unsigned kSets = 128;
  static constexpr unsigned kWays = 4;  // replaced in order of filling
  static constexpr unsigned kLargestMask = 18;

  OrFault<Iommu::Target> translate(cpu::Physical root, const DmaAccess& request,
                                   const Iommu::Tables& tables);
  // Without the caches.
  static std::optional<cpu::Physical> look_up(cpu::Physical root, const DmaAccess& request,
                                              const Iommu::Tables& tables);

  // Both give false for a request that is not valid, and then do nothing.
  bool invalidate_contexts(Granularity granularity, Domain domain, unsigned source,
                           unsigned function_mask);
  // `pages` is an address, with the logarithm of the number of pages in its low six bits.
  bool invalidate_pages(Granularity granularity, Domain domain, std::uint64_t pages);

  void visit(cpu::StateVisitor& visitor);

 private:
  struct Entry {
    std::uint64_t page = 0;  // the address, shifted by the mapping's size
    std::uint64_t domain = 0;
    Mapping mapping = {};
  };
  struct Set {
    std::array<Entry, kWays> ways = {};
    std::uint64_t fills = 0;
  };

  Set& set_of(std::uint64_t page, Domain domain) { return sets_[(page + domain) % kSets]; }
  const Mapping* find(Domain domain, BusAddress address);
  void fill(Domain domain, BusAddress address, const Mapping& mapping);

  std::array<Context, 256> contexts_ = {};  // of bus 0, where every bus master is
  std::array<Set, kSets> sets_ = {};
};

}  // namespace emulator::vtd
