// What a policy sees of a hypervisor's use of VMX. Reach it by Context::vmx(). Like sva/policy.h,
// it needs only the standard library. A guest that never uses VMX pays nothing for any of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "sva/policy.h"

namespace sva {

enum class VmxStructure : std::uint8_t {
  // Those that a VMCS names.
  kLowIoBitmap,
  kHighIoBitmap,
  kMsrBitmap,
  kEntryLoadList,
  kExitStoreList,
  kExitLoadList,
  kModificationLog,
  kVirtualApicPage,
  kApicAccessPage,
  kPostedInterrupts,
  kVmreadBitmap,
  kVmwriteBitmap,
  kShadowVmcs,
  kExceptionInformation,
  kEptPointerList,
  kEptTable,  // a VMCS names the top-level one
  // The rest.
  kVmcs,
  kVmxonRegion,
};
inline constexpr std::size_t kNamedVmxStructures = static_cast<std::size_t>(VmxStructure::kVmcs);

// The most that Intel allows. A longer list is given as having one more.
inline constexpr std::uint64_t kMostListedMsrs = 4096;
inline constexpr std::uint64_t kMsrEntrySize = 16;

// What a VMCS says about its guest.
struct VmSettings {
  std::uint64_t execution_controls = 0;  // the secondary ones, if in force, start at bit 32
  std::uint32_t exit_controls = 0;
  std::uint32_t entry_controls = 0;
  // Empty where the controls make no use of one.
  std::array<PhysicalRange, kNamedVmxStructures> structures = {};

  constexpr PhysicalRange operator[](VmxStructure kind) const {
    return structures.at(static_cast<std::size_t>(kind));
  }
};

// The registers that a VM exit replaces.
struct HostState {
  std::uint64_t rip, rsp, cr0, cr3, cr4, efer;
  std::uint64_t fs_base, gs_base, task_base, gdt_base, idt_base;
  std::uint64_t sysenter_cs, sysenter_esp, sysenter_eip;
  std::uint64_t code_selector, task_selector;
};

// A VMLAUNCH or VMRESUME in kernel mode, with a current VMCS, that has not run yet.
struct VmEntry {
  Physical vmcs;
  VmSettings settings;
  HostState now;
  HostState at_exit;  // its EFER, like the next, counts only if the controls load it
  std::uint64_t guest_efer;
};

// A VMPTRLD that would succeed.
struct VmcsLoad {
  Physical vmcs;
  std::uint32_t cpu = 0;
  std::optional<std::uint32_t> active_elsewhere = std::nullopt;  // on that CPU
};

// A write that has not taken effect yet, to one of these: an active VMCS, unless its own CPU makes
// it for VMX; or the MSR bitmap or exit-load list of a guest that is running.
struct VmxWrite {
  MemoryAccess access;
  VmxStructure structure;
  Physical vmcs;
  VmSettings settings;  // at its last entry
};

// A nested guest reaches a frame: by EPT, by shadow tables, or by a stale entry in the TLB.
struct GuestUse {
  Physical frame;
  std::optional<Virtual> page;  // the guest's own; none if it uses the frame as a page table
  std::uint32_t cpu = 0;
  bool as_ept_table = false;  // for the first time, and not by the guest's own choice
};

struct VmxHolding {
  VmxStructure structure;
  std::optional<Physical> vmcs = std::nullopt;  // whose it is, if that is known
};

// A VMCS is active from VMPTRLD until that CPU's VMCLEAR or VMXOFF.
class Vmx {
 public:
  virtual ~Vmx() = default;

  // Each takes one vetter. Denial::kSkip makes either instruction fail as VMX instructions do.
  virtual void vet_entries(std::function<Verdict(const VmEntry&)> vetter) = 0;
  virtual void vet_loads(std::function<Verdict(const VmcsLoad&)> vetter) = 0;
  virtual void vet_writes(std::function<Verdict(const VmxWrite&)> vetter) = 0;
  // Is shown uses as Context::vet_mappings is, and also the first after a frame comes to hold a
  // page table or what `held_in` tells of. Any denial raises #GP(0) in the nested guest.
  virtual void vet_guest_uses(std::function<Verdict(const GuestUse&)> vetter) = 0;

  // A VMXON region, an active VMCS, one's bitmaps or MSR lists, or an EPT table that has been
  // walked.
  virtual std::optional<VmxHolding> held_in(Physical frame) const = 0;
  // Whether the hypervisor's code means exits to arrive there, after this entry instruction.
  virtual bool is_exit_handler(Virtual entry, Virtual handler) const = 0;
  // Whether its code finds anything through FS or GS.
  virtual bool uses_segment_bases() const = 0;

  virtual std::optional<Physical> current_vmcs(std::uint32_t cpu) const = 0;
  // Such as "domain 1", or "the VM of qemu (pid 80)".
  virtual std::string name_of(Physical vmcs) const = 0;
  // For Violation::origin: now, but with the instruction and process that entered this guest.
  virtual Origin origin_of(Physical vmcs) const = 0;
};

}  // namespace sva
