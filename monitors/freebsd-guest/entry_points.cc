#include "monitors/freebsd-guest/entry_points.h"

#include <algorithm>

namespace monitors::freebsd_guest {
namespace {

constexpr std::uint64_t kEntrySize = 32;
constexpr std::uint64_t kMaxSystemCalls = 4096;
constexpr unsigned kFirstDeviceVector = 32;
constexpr unsigned kLegacySystemCallVector = 0x80;

}  // namespace

sva::SystemCallTable system_call_table(const GuestOs& os) {
  const SymbolTable& symbols = os.kernel().symbols();
  const sva::Virtual first = os.kernel().symbol("sysent");
  sva::SystemCallTable table = {
      .first = first,
      .count = std::min(symbols.lookup("sysent")->size / kEntrySize, kMaxSystemCalls),
      .entry_size = kEntrySize};
  const auto free = symbols.find("lkmnosys");
  const auto reserved = symbols.find("lkmressys");
  for (std::uint64_t number = 0; number < table.count; ++number) {
    const sva::Virtual entry = first + (number * kEntrySize);
    const auto handler = os.read<sva::Virtual>(entry);
    if (handler != free && handler != reserved && os.image().contains(handler.value_or(first))) {
      table.fixed.push_back({.first = entry, .size = sizeof(sva::Virtual)});
    }
  }
  // Each ABI's description starts with the table's size and address.
  for (const char* abi :
       {"elf64_freebsd_sysvec", "elf64_freebsd_sysvec_la48", "elf64_freebsd_sysvec_la57"}) {
    if (const auto vector = symbols.find(abi)) {
      table.fixed.push_back({.first = *vector, .size = 2 * sizeof(sva::Virtual)});
    }
  }
  return table;
}

HonestGates::HonestGates(const Kernel& kernel) {
  for (const Symbol& symbol : kernel.symbols().all()) {
    for (const char* prefix : {"Xapic_isr", "Xrsvd", "Xjustreturn"}) {
      if (symbol.name.starts_with(prefix)) {
        stubs_.push_back(symbol.address);
      }
    }
  }
}

bool HonestGates::allow(unsigned vector, const sva::Gate& before, const sva::Gate& after) const {
  const auto some_stub_has = [&](std::uint64_t mask) {
    return std::ranges::any_of(stubs_, [&](sva::Virtual stub) {
      return ((stub.value() ^ after.handler().value()) & mask) == 0;
    });
  };
  constexpr std::uint64_t kLowHalf = 0xffff;
  return vector >= kFirstDeviceVector && vector != kLegacySystemCallVector &&
         after.selector == before.selector && after.attributes == before.attributes &&
         some_stub_has(kLowHalf) && some_stub_has(~kLowHalf);
}

}  // namespace monitors::freebsd_guest
