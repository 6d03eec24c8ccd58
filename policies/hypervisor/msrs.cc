#include "policies/hypervisor/msrs.h"

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "policies/hypervisor/host_state.h"
#include "sva/text.h"

namespace policies::hypervisor_rules {
namespace {

using sva::Access;
using sva::in_hex;

constexpr std::uint32_t kHighMsrs = 0xc000'0000;
constexpr std::uint32_t kEfer = 0xc000'0080;
constexpr std::uint32_t kPat = 0x277;
constexpr std::uint32_t kTaskPriority = 0x808;

constexpr std::uint32_t kExitLoadsPat = 1U << 19;
constexpr std::uint32_t kExitLoadsEfer = 1U << 21;
constexpr std::uint64_t kVirtualX2apic = std::uint64_t{1} << (32 + 4);
constexpr std::uint64_t kVirtualApicRegisters = std::uint64_t{1} << (32 + 8);
constexpr std::uint64_t kVirtualInterrupts = std::uint64_t{1} << (32 + 9);

struct Msrs {
  std::uint32_t first;
  std::uint32_t count = 1;
};

// Every VM exit loads these from the host state.
constexpr auto kSwitched = std::to_array<Msrs>({
    {0x174, 3},        // SYSENTER
    {0xc000'0100, 2},  // the bases of FS and GS
});
// No protection of the hypervisor rests on these.
constexpr auto kHarmless = std::to_array<Msrs>({
    {0x48, 2},      // SPEC_CTRL, PRED_CMD
    {0x10b},        // FLUSH_CMD
    {0x1c4, 2},     // XFD, XFD_ERR
    {0xd90},        // BNDCFGS
    {0xc000'0102},  // KERNEL_GS_BASE, which SWAPGS gives a guest in any case
    {0x1c8, 2},     // from here on, the records of branches
    {0x1db, 4},
    {0x680, 32},
    {0x6c0, 32},
    {0xdc0, 32},
});
constexpr auto kReadable = std::to_array<Msrs>({
    {0x10},      // TSC
    {0xe7, 2},   // MPERF, APERF
    {0x3fc, 3},  // time spent in C-states
    {0x660},
    {kEfer},
});
// Hypervisors switch these by the lists, for performance counters and tracing.
constexpr auto kCounterControls = std::to_array<Msrs>({{0x38f}, {0x3f1, 2}, {0x570}, {0x600}});

bool is_among(std::span<const Msrs> all, std::uint32_t number) {
  return std::ranges::any_of(all, [number](Msrs some) { return number - some.first < some.count; });
}

// Its quarters are for reads of low and high MSRs, and then for writes. A set bit means an exit.
constexpr std::size_t kQuarter = 8 * sva::kPageSize / 4;
constexpr std::size_t kWordBits = 64;

constexpr std::size_t bit_of(std::uint32_t number, Access access) {
  return (access == Access::kWrite ? 2 * kQuarter : 0) + (number >= kHighMsrs ? kQuarter : 0) +
         (number % kQuarter);
}

constexpr void allow(MsrBitmap& allowed, Msrs msrs, Access access) {
  for (std::uint32_t number = msrs.first; number < msrs.first + msrs.count; ++number) {
    const std::size_t bit = bit_of(number, access);
    allowed.at(bit / kWordBits) |= std::uint64_t{1} << (bit % kWordBits);
  }
}

// The controls that make more MSRs safe, each as a bit of an index.
enum Condition : std::uint8_t { kSwitchesPat = 1, kX2apic = 2, kRegisters = 4, kInterrupts = 8 };
constexpr std::size_t kConditions = 16;

constexpr MsrBitmap allowed_under(std::size_t conditions) {
  MsrBitmap allowed = {};
  const auto allow_both = [&allowed](Msrs msrs) {
    allow(allowed, msrs, Access::kRead);
    allow(allowed, msrs, Access::kWrite);
  };
  std::ranges::for_each(kSwitched, allow_both);
  std::ranges::for_each(kHarmless, allow_both);
  for (const Msrs msrs : kReadable) {
    allow(allowed, msrs, Access::kRead);
  }
  if ((conditions & kSwitchesPat) != 0) {
    allow_both({kPat});
  }
  // The processor then keeps these from the real APIC.
  if ((conditions & kX2apic) != 0) {
    allow_both({kTaskPriority});
    if ((conditions & kRegisters) != 0) {
      allow(allowed, {0x800, 0x100}, Access::kRead);
    }
    if ((conditions & kInterrupts) != 0) {
      allow(allowed, {0x80b}, Access::kWrite);  // end of interrupt
      allow(allowed, {0x83f}, Access::kWrite);  // interrupt to itself
    }
  }
  return allowed;
}

const MsrBitmap& allowed_by(const sva::VmSettings& settings) {
  static const std::vector<MsrBitmap> all = [] {
    std::vector<MsrBitmap> bitmaps;
    for (std::size_t conditions = 0; conditions < kConditions; ++conditions) {
      bitmaps.push_back(allowed_under(conditions));
    }
    return bitmaps;
  }();
  const auto has = [&settings](std::uint64_t control, Condition condition) {
    return (settings.execution_controls & control) != 0 ? condition : 0;
  };
  return all[((settings.exit_controls & kExitLoadsPat) != 0 ? kSwitchesPat : 0) |
             has(kVirtualX2apic, kX2apic) | has(kVirtualApicRegisters, kRegisters) |
             has(kVirtualInterrupts, kInterrupts)];
}

struct ListEntry {
  std::uint32_t number;
  std::uint32_t reserved;
  std::uint64_t value;
};

std::optional<std::vector<ListEntry>> read_list(sva::PhysicalRange bytes, const sva::Guest& guest) {
  std::vector<ListEntry> list(bytes.size / sizeof(ListEntry));
  if (!list.empty() && !guest.read(bytes.first, std::as_writable_bytes(std::span(list)))) {
    return std::nullopt;
  }
  return list;
}

bool is_free_to_load(std::uint32_t number) {
  return is_among(kHarmless, number) || is_among(kCounterControls, number);
}

std::optional<std::string> flaw_in_exit_load(const ListEntry& load, const sva::VmEntry& entry,
                                             const sva::Guest& guest) {
  if (load.number == kEfer) {
    return flaw_in_efer(entry.now.efer, load.value);
  }
  if (is_free_to_load(load.number) || guest.msr(load.number) == load.value) {
    return std::nullopt;
  }
  return "a VM exit would load MSR " + in_hex(load.number) + " with " + in_hex(load.value);
}

}  // namespace

std::optional<std::string> flaw_in_bitmap(const MsrBitmap& bitmap,
                                          const sva::VmSettings& settings) {
  const MsrBitmap& allowed = allowed_by(settings);
  std::uint64_t sound = ~std::uint64_t{0};
  for (std::size_t word = 0; word < bitmap.size(); ++word) {
    sound &= bitmap[word] | allowed[word];
  }
  for (std::size_t word = 0; ~sound != 0; ++word) {
    if (const std::uint64_t open = ~(bitmap.at(word) | allowed.at(word)); open != 0) {
      const std::size_t bit = (word * kWordBits) + std::countr_zero(open);
      const std::size_t quarter = bit / kQuarter;
      return std::string("the MSR bitmap lets the guest ") + (quarter >= 2 ? "write" : "read") +
             " MSR " + in_hex((quarter % 2 * kHighMsrs) + (bit % kQuarter));
    }
  }
  return std::nullopt;
}

std::optional<std::string> flaw_in_lists(const sva::VmEntry& entry, const sva::Guest& guest) {
  using enum sva::VmxStructure;
  for (const sva::VmxStructure list : {kEntryLoadList, kExitStoreList, kExitLoadList}) {
    if (entry.settings[list].size > sva::kMostListedMsrs * sva::kMsrEntrySize) {
      return "a list has more than " + std::to_string(sva::kMostListedMsrs) + " MSRs";
    }
  }
  const auto at_entry = read_list(entry.settings[kEntryLoadList], guest);
  const auto at_exit = read_list(entry.settings[kExitLoadList], guest);
  if (!at_entry || !at_exit) {
    return "a list of MSRs to load is not in RAM";
  }
  for (const ListEntry& load : *at_exit) {
    if (auto flaw = flaw_in_exit_load(load, entry, guest)) {
      return flaw;
    }
  }
  for (const ListEntry& load : *at_entry) {
    const bool is_undone =
        is_among(kSwitched, load.number) ||
        (load.number == kEfer && (entry.settings.exit_controls & kExitLoadsEfer) != 0) ||
        std::ranges::count(*at_exit, load.number, &ListEntry::number) != 0;
    if (!is_undone && flaw_in_exit_load(load, entry, guest)) {
      return "a VM entry would load MSR " + in_hex(load.number) + " with " + in_hex(load.value) +
             ", and the exit would leave it so";
    }
  }
  return std::nullopt;
}

}  // namespace policies::hypervisor_rules
