#include "policies/hypervisor/host_state.h"

#include <array>
#include <cstdint>
#include <string_view>

#include "sva/text.h"

namespace policies::hypervisor_rules {
namespace {

using sva::HostState;
using sva::in_hex;
using Member = std::uint64_t HostState::*;

constexpr std::uint64_t kFrameBits = 0x000f'ffff'ffff'f000;
constexpr std::uint32_t kExitLoadsEfer = 1U << 21;
constexpr std::uint32_t kEntryLoadsEfer = 1U << 15;
constexpr std::uint64_t kNoExecute = 1U << 11;

struct Kept {
  Member member;
  std::string_view name;
  std::uint64_t bits = ~std::uint64_t{0};
};
constexpr auto kKept = std::to_array<Kept>({
    {&HostState::rsp, "RSP"},
    {&HostState::cr3, "CR3", kFrameBits},
    {&HostState::idt_base, "the IDT's base"},
    {&HostState::gdt_base, "the GDT's base"},
    {&HostState::task_base, "the TSS's base"},
    {&HostState::code_selector, "CS"},
    {&HostState::task_selector, "TR"},
    {&HostState::sysenter_cs, "SYSENTER_CS"},
    {&HostState::sysenter_esp, "SYSENTER_ESP"},
    {&HostState::sysenter_eip, "SYSENTER_EIP"},
});
constexpr auto kSegmentBases =
    std::to_array<Kept>({{&HostState::fs_base, "FS's base"}, {&HostState::gs_base, "GS's base"}});
constexpr auto kProtections = std::to_array<Kept>({
    {&HostState::cr0, "CR0.WP", 1U << 16},
    {&HostState::cr0, "CR0.PG", 1U << 31},
    {&HostState::cr4, "CR4.UMIP", 1U << 11},
    {&HostState::cr4, "CR4.SMEP", 1U << 20},
    {&HostState::cr4, "CR4.SMAP", 1U << 21},
});

bool changes(const sva::VmEntry& entry, const Kept& kept) {
  return ((entry.now.*kept.member ^ entry.at_exit.*kept.member) & kept.bits) != 0;
}

std::string change_of(const sva::VmEntry& entry, const Kept& kept) {
  return "a VM exit would set " + std::string(kept.name) + " to " +
         in_hex(entry.at_exit.*kept.member) + " instead of " + in_hex(entry.now.*kept.member);
}

// Unless the exit loads EFER, the guest's stays.
std::uint64_t efer_after_exit(const sva::VmEntry& entry) {
  if ((entry.settings.exit_controls & kExitLoadsEfer) != 0) {
    return entry.at_exit.efer;
  }
  return (entry.settings.entry_controls & kEntryLoadsEfer) != 0 ? entry.guest_efer : entry.now.efer;
}

}  // namespace

std::optional<std::string> flaw_in_efer(std::uint64_t now, std::uint64_t after_exit) {
  if ((now & ~after_exit & kNoExecute) != 0) {
    return "a VM exit would clear EFER.NXE";
  }
  return std::nullopt;
}

std::optional<std::string> flaw_in_host_state(const sva::VmEntry& entry, const sva::Guest& guest,
                                              const sva::Vmx& vmx) {
  const sva::Virtual handler(entry.at_exit.rip);
  if (!vmx.is_exit_handler(sva::Virtual(entry.now.rip), handler)) {
    return "a VM exit would go to " + sva::place(guest, handler) +
           ", which is not the hypervisor's handler";
  }
  for (const Kept& kept : kKept) {
    if (changes(entry, kept)) {
      return change_of(entry, kept);
    }
  }
  for (const Kept& base : kSegmentBases) {
    if (changes(entry, base) && (entry.at_exit.*base.member != 0 || vmx.uses_segment_bases())) {
      return change_of(entry, base);
    }
  }
  for (const Kept& bit : kProtections) {
    if ((entry.now.*bit.member & ~(entry.at_exit.*bit.member) & bit.bits) != 0) {
      return "a VM exit would clear " + std::string(bit.name);
    }
  }
  return flaw_in_efer(entry.now.efer, efer_after_exit(entry));
}

}  // namespace policies::hypervisor_rules
