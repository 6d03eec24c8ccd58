#include "emulator/devices/vtd/tables.h"

#include <span>

namespace emulator::vtd {
namespace {

constexpr std::uint64_t kPresent = 1;
constexpr std::uint64_t kQuiet = 2;
constexpr std::uint64_t kContextFlags = 0xf;
constexpr std::uint64_t kContextHighBits = 0xffff7f;
enum TranslationType : std::uint8_t { kTranslated = 0, kPassedThrough = 2 };

constexpr std::uint32_t kReadable = 1;
constexpr std::uint32_t kWritable = 2;
constexpr std::uint64_t kLargePage = 1U << 7;
constexpr std::uint64_t kSnoop = 1U << 11;
constexpr std::uint64_t kAlwaysReserved = std::uint64_t{0x400f} << 48;
constexpr unsigned kLargestLevel = 3;

template <typename Entry>
bool read_entry(const Iommu::Tables& tables, cpu::Physical table, std::uint64_t index,
                Entry& entry) {
  return tables(table + (index * sizeof entry), std::as_writable_bytes(std::span(&entry, 1)));
}

std::uint64_t reserved_bits(unsigned level, bool is_leaf) {
  if (!is_leaf) {
    return kAlwaysReserved | kSnoop;
  }
  return kAlwaysReserved | (level > kLargestLevel ? kLargePage : 0) |
         ((std::uint64_t{1} << shift_of(level)) - cpu::kPageSize);
}

}  // namespace

bool Mapping::permits(cpu::Access access) const {
  return (rights & (access == cpu::Access::kWrite ? kWritable : kReadable)) != 0;
}

cpu::Physical Mapping::target_of(BusAddress address) const {
  return frame + (address.value() % (std::uint64_t{1} << shift_of(level)));
}

OrFault<Context> read_context(cpu::Physical root, DeviceId device, const Iommu::Tables& tables) {
  const auto source = static_cast<unsigned>(device);
  WideEntry bus;
  if (!read_entry(tables, root, source >> 8, bus)) {
    return Fault{Fault::kRootTableUnreadable};
  }
  if ((bus.low & kPresent) == 0) {
    return Fault{Fault::kNoRootEntry};
  }
  if ((bus.low & ~(kFrameBits | kPresent)) != 0 || bus.high != 0) {
    return Fault{Fault::kReservedInRoot};
  }

  WideEntry entry;
  if (!read_entry(tables, cpu::Physical(bus.low & kFrameBits), source & 0xff, entry)) {
    return Fault{Fault::kContextTableUnreadable};
  }
  const bool is_quiet = (entry.low & kQuiet) != 0;
  if ((entry.low & kPresent) == 0) {
    return Fault{Fault::kNoContextEntry, is_quiet};
  }
  if ((entry.low & ~(kFrameBits | kContextFlags)) != 0 || (entry.high & ~kContextHighBits) != 0) {
    return Fault{Fault::kReservedInContext, is_quiet};
  }
  const unsigned type = entry.low >> 2 & 3;
  const unsigned levels = (entry.high & 7) + 2;
  if ((type != kTranslated && type != kPassedThrough) || (levels != 3 && levels != 4)) {
    return Fault{Fault::kInvalidContext, is_quiet};
  }
  return Context{.table = cpu::Physical(entry.low & kFrameBits),
                 .levels = levels,
                 .domain = static_cast<Domain>(entry.high >> 8),
                 .passes_through = type == kPassedThrough,
                 .is_quiet = is_quiet};
}

OrFault<Mapping> walk(const Context& context, BusAddress address, cpu::Access access,
                      const Iommu::Tables& tables) {
  Mapping mapping = {
      .frame = context.table, .level = context.levels, .rights = kReadable | kWritable};
  for (;; --mapping.level) {
    std::uint64_t entry = 0;
    if (!read_entry(tables, mapping.frame, address.value() >> shift_of(mapping.level) & 511,
                    entry)) {
      const bool is_top = mapping.level == context.levels;
      return Fault{is_top ? Fault::kInvalidContext : Fault::kPageTableUnreadable, context.is_quiet};
    }
    mapping.rights &= entry;
    if (!mapping.permits(access)) {
      return lack_of_rights(context, access);
    }
    const bool is_leaf = mapping.level == 1 || (entry & kLargePage) != 0;
    if ((entry & reserved_bits(mapping.level, is_leaf)) != 0) {
      return Fault{Fault::kReservedInPageTable, context.is_quiet};
    }
    mapping.frame = cpu::Physical(entry & kFrameBits);
    if (is_leaf) {
      return mapping;
    }
  }
}

Fault lack_of_rights(const Context& context, cpu::Access access) {
  return {access == cpu::Access::kWrite ? Fault::kNotWritable : Fault::kNotReadable,
          context.is_quiet};
}

}  // namespace emulator::vtd
