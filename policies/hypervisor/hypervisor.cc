// hypervisor: VMX cannot be turned against the hypervisor that uses it. The rules are listed at the
// end of this file.
#include "policies/hypervisor/hypervisor.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "policies/hypervisor/host_state.h"
#include "policies/hypervisor/msrs.h"
#include "sva/text.h"
#include "sva/vmx.h"

namespace policies {
namespace {

using hypervisor_rules::MsrBitmap;
using sva::in_hex;
using sva::Physical;
using sva::Verdict;
using sva::VmxStructure;

std::string name_of(VmxStructure structure) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"first I/O bitmap", "second I/O bitmap", "MSR bitmap", "entry-load list of MSRs",
       "exit-store list of MSRs", "exit-load list of MSRs", "log of modified pages",
       "virtual-APIC page", "APIC-access page", "posted-interrupt descriptor", "VMREAD bitmap",
       "VMWRITE bitmap", "shadow VMCS", "page for #VE", "list of EPT pointers", "EPT table", "VMCS",
       "VMXON region"});
  static_assert(kNames.size() == static_cast<std::size_t>(VmxStructure::kVmxonRegion) + 1);
  return std::string(kNames.at(static_cast<std::size_t>(structure)));
}

class Hypervisor final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    context_ = &context;
    guest_ = &context.guest();
    guest_->require(sva::Knowledge::kImageCode);
    vmx_ = &context.vmx();
    try {
      guest_->require(sva::Knowledge::kPageTables);
    } catch (const sva::CannotArm& refusal) {
      context.leave_unarmed("guest-mapping (for page tables)", refusal.what());
    }
    vmx_->vet_entries([this](const sva::VmEntry& entry) { return vet(entry); });
    vmx_->vet_loads([this](const sva::VmcsLoad& load) { return vet(load); });
    vmx_->vet_writes([this](const sva::VmxWrite& write) { return vet(write); });
    vmx_->vet_guest_uses([this](const sva::GuestUse& use) { return vet(use); });
  }

 private:
  // An audit, or a rule that is off, must not hide what a later rule finds.
  Verdict vet(const sva::VmEntry& entry) {
    Verdict verdict = vet_frames(entry);
    const auto judge = [&](std::string_view rule, const std::optional<std::string>& flaw) {
      if (flaw && verdict.allows()) {
        verdict = deny(rule, entry.vmcs, entry.vmcs, *flaw);
      }
    };
    judge("host-state", hypervisor_rules::flaw_in_host_state(entry, *guest_, *vmx_));
    judge("msr-list", hypervisor_rules::flaw_in_lists(entry, *guest_));
    if (const sva::PhysicalRange bitmap = entry.settings[VmxStructure::kMsrBitmap];
        bitmap.size != 0) {
      judge("msr-bitmap", read_bitmap(bitmap.first)
                              ? hypervisor_rules::flaw_in_bitmap(bitmap_, entry.settings)
                              : "the MSR bitmap is not in RAM");
    }
    return verdict;
  }

  Verdict vet_frames(const sva::VmEntry& entry) {
    for (std::size_t index = 0; index < sva::kNamedVmxStructures; ++index) {
      const auto structure = static_cast<VmxStructure>(index);
      const auto [first, size] = entry.settings[structure];
      for (Physical frame = first.page(); size != 0 && frame < first + size;
           frame = frame + sva::kPageSize) {
        const auto other = other_use_of(frame, structure);
        const Verdict verdict = other ? deny("structure-frame", entry.vmcs, frame,
                                             "its " + name_of(structure) + " lies in " + *other)
                                      : Verdict::allow();
        if (!verdict.allows()) {
          return verdict;
        }
      }
    }
    return Verdict::allow();
  }

  Verdict vet(const sva::VmcsLoad& load) {
    if (load.active_elsewhere) {
      return deny("vmcs-shared", load.vmcs, load.vmcs,
                  "CPU " + std::to_string(load.cpu) + " loads its VMCS, which is active on CPU " +
                      std::to_string(*load.active_elsewhere));
    }
    const auto other = what_is_protected_in(load.vmcs);
    return other ? deny("structure-frame", load.vmcs, load.vmcs, "its VMCS lies in " + *other)
                 : Verdict::allow();
  }

  Verdict vet(const sva::VmxWrite& write) {
    const sva::MemoryAccess& access = write.access;
    const auto deny_write = [&](std::string_view rule, const std::string& what) {
      sva::Violation violation = {.rule = rule,
                                  .address = access.address,
                                  .physical = access.bytes.first,
                                  .detail = vmx_->name_of(write.vmcs) + ": " + what};
      if (access.road == sva::Road::kDevice) {  // whatever is running has no part in it
        violation.origin = {.position = vmx_->origin_of(write.vmcs).position};
      }
      return context_->report(violation);
    };
    if (write.structure == VmxStructure::kMsrBitmap) {
      read_bitmap(access.bytes.first.page());
      std::ranges::copy(access.data, std::as_writable_bytes(std::span(bitmap_))
                                         .subspan(access.bytes.first.page_offset())
                                         .begin());
      const auto flaw = hypervisor_rules::flaw_in_bitmap(bitmap_, write.settings);
      return flaw ? deny_write("msr-bitmap", "after a write while the guest runs, " + *flaw)
                  : Verdict::allow();
    }
    if (write.structure != VmxStructure::kVmcs) {
      return deny_write("msr-list",
                        "its " + name_of(write.structure) + " is written while the guest runs");
    }
    if (access.road == sva::Road::kCpuStructure) {
      return deny_write("vmcs-shared",
                        "CPU " + std::to_string(access.requester) +
                            " clears or writes its VMCS, which is active on another");
    }
    return deny_write("vmcs-write",
                      std::string(access.road == sva::Road::kDevice     ? "a device"
                                  : access.road == sva::Road::kPageWalk ? "a page walk"
                                                                        : "a plain store") +
                          " writes its active VMCS");
  }

  Verdict vet(const sva::GuestUse& use) {
    const auto what = use.as_ept_table ? other_use_of(use.frame, VmxStructure::kEptTable)
                                       : what_is_protected_in(use.frame);
    if (!what) {
      return Verdict::allow();
    }
    const Physical vmcs = vmx_->current_vmcs(use.cpu).value();
    const std::string how =
        use.page ? " at its address " + in_hex(use.page->value()) : std::string(" as a page table");
    return context_->report(
        {.rule = use.as_ept_table ? "structure-frame" : "guest-mapping",
         .physical = use.frame,
         .detail = vmx_->name_of(vmcs) + (use.as_ept_table ? ": an EPT table lies in " + *what
                                                           : ": the guest reaches " + *what + how),
         .denial = sva::Denial::kFault,
         .origin = vmx_->origin_of(vmcs)});
  }

  // Bitmaps and lists may share a frame with each other, and guests may share an EPT.
  std::optional<std::string> other_use_of(Physical frame, VmxStructure structure) const {
    const auto held = vmx_->held_in(frame);
    const bool clashes =
        held && held->structure >= VmxStructure::kEptTable && held->structure != structure;
    return clashes ? describe(*held) : what_the_kernel_keeps_in(frame);
  }

  std::optional<std::string> what_is_protected_in(Physical frame) const {
    const auto held = vmx_->held_in(frame);
    return held ? describe(*held) : what_the_kernel_keeps_in(frame);
  }

  std::optional<std::string> what_the_kernel_keeps_in(Physical frame) const {
    switch (guest_->frame_type(frame)) {
      case sva::FrameType::kData:
        break;
      case sva::FrameType::kCode:
        return "the hypervisor's code" + place_of(frame);
      case sva::FrameType::kReadOnlyData:
        return "the hypervisor's read-only data" + place_of(frame);
      case sva::FrameType::kPageTable:
        return "a page table of the hypervisor";
      case sva::FrameType::kGhost:
        return "ghost memory";
    }
    return std::nullopt;
  }

  std::string describe(const sva::VmxHolding& held) const {
    if (held.vmcs) {
      return "the " + name_of(held.structure) + " of " + vmx_->name_of(*held.vmcs);
    }
    return (held.structure == VmxStructure::kEptTable ? "an " : "a ") + name_of(held.structure);
  }

  std::string place_of(Physical frame) const {
    const auto address = guest_->trusted_address(frame);
    return address ? " (" + sva::place(*guest_, *address) + ")" : "";
  }

  bool read_bitmap(Physical frame) {
    return guest_->read(frame, std::as_writable_bytes(std::span(bitmap_)));
  }

  Verdict deny(std::string_view rule, Physical vmcs, Physical frame, const std::string& what) {
    return context_->report(
        {.rule = rule, .physical = frame, .detail = vmx_->name_of(vmcs) + ": " + what});
  }

  sva::Context* context_ = nullptr;
  const sva::Guest* guest_ = nullptr;
  sva::Vmx* vmx_ = nullptr;
  MsrBitmap bitmap_ = {};  // the one being vetted
};

}  // namespace

sva::PolicyDefinition hypervisor() {
  return {
      .name = "hypervisor",
      .summary = "VMX cannot be turned against Xen or KVM",
      .make = [] { return std::make_unique<Hypervisor>(); },
      .rules = {
          {"host-state",
           "A VM exit goes to the hypervisor's handler, with the stack, tables and protections "
           "that the entry had."},
          {"msr-list", "The MSR lists of a VM entry and exit leave the hypervisor's MSRs safe."},
          {"msr-bitmap", "A guest reaches only safe MSRs without an exit."},
          {"vmcs-write", "Only VMX instructions change an active VMCS."},
          {"vmcs-shared", "A VMCS is active on one CPU at most, and no other changes it."},
          {"structure-frame", "A VMCS, and all that it names, lies in ordinary frames."},
          {"guest-mapping",
           "No guest reaches the hypervisor's code, read-only data, page tables or VMX "
           "structures, or ghost memory."},
      }};
}

}  // namespace policies
