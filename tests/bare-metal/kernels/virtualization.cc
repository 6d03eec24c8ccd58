// A VMX guest has its own TLB entries, which outlive exits, and its hot code obeys EPT.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"
#include "tests/bare-metal/library/vmx.h"

SNIPPET(guest_read, R"(
2:mov rax, [rdi]
  dec rcx
  jnz 2b
  vmcall)");

SNIPPET(guest_fill, R"(
2:mov [rdi], rcx
  add rdi, 16
  dec rcx
  jnz 2b
  vmcall)");

SNIPPET(guest_call, R"(
2:call rdi
  dec rcx
  jnz 2b
  vmcall)");
SNIPPET(constant, "mov eax, 1; ret");

SNIPPET(identify, R"(
2:cpuid
  dec rdi
  jnz 2b
  ret)");

SNIPPET(guest_spin, "2: inc rax; jmp 2b");

SNIPPET(guest_unpage, R"(
  push 0x28
  lea rax, [rip + 2f]
  push rax
  retfq
.code32
2:mov eax, cr0
  btr eax, 31
  mov cr0, eax
  vmcall
.code64)");

namespace {

constexpr u64 kOld = 1, kNew = 2;
// An offset at which a page is unlikely to compete with this kernel's own for room in the TLB.
constexpr u64 kFar = 0x155 * kPage;

u64 read_in_guest(u64 address) {
  const vmx::Exit exit = vmx::enter(address_of(guest_read), kHot, address);
  return exit.reason == vmx::kVmcallExit ? exit.rax : 0;
}

// Gives an address that the guest reads as kOld through its TLB, and kNew through the page tables.
u64 stale_address() {
  const u64 address = new_window() + kFar, fresh = frame_holding(kNew);
  map(address, frame_holding(kOld));
  volatile u64& entry = page_entry(address);
  read_in_guest(address);
  entry = fresh | page::kOrdinary;
  return address;
}

void check_vpid() {
  u64 address = stale_address();
  check_equal(read_in_guest(address), kOld, "a guest's entry survives an exit");
  check_equal(at(address), kNew, "the host does not see it");
  invlpg(address);
  check_equal(read_in_guest(address), kOld, "the host's INVLPG leaves it");
  write_cr3(read_cr3());
  check_equal(read_in_guest(address), kOld, "so does the host's load of CR3");
  vmx::invvpid(2);
  check_equal(read_in_guest(address), kOld, "and INVVPID of another VPID");
  vmx::write(vmx::Field::kVpid, 2);
  check_equal(read_in_guest(address), kNew, "another VPID does not see it");
  vmx::write(vmx::Field::kVpid, 1);
  check_equal(read_in_guest(address), kOld, "nor disturb it");
  vmx::invvpid(1, address);
  check_equal(read_in_guest(address), kNew, "INVVPID of its address drops it");

  address = stale_address();
  vmx::invvpid(1);
  check_equal(read_in_guest(address), kNew, "so does INVVPID of its VPID");
}

void check_ept_data() {
  const u64 address = vmx::kSpareMemory + kFar, fresh = frame_holding(kNew);
  vmx::map_spare(address, frame_holding(kOld));
  check_equal(read_in_guest(address), kOld, "the guest reads through EPT");
  vmx::map_spare(address, fresh);
  check_equal(read_in_guest(address), kOld, "an entry outlives a change to EPT");
  vmx::invept();
  check_equal(read_in_guest(address), kNew, "INVEPT drops it");

  vmx::map_spare(address + kPage, new_frame(), vmx::kRead);
  const vmx::Exit exit = vmx::enter(address_of(guest_fill), kHot, address);
  check(exit.reason == vmx::kEptViolation && exit.rip == address_of(guest_fill) &&
            exit.rcx == kHot - kPage / 16 &&
            vmx::read(vmx::Field::kGuestPhysicalAddress) == address + kPage &&
            (vmx::read(vmx::Field::kExitQualification) & vmx::kAllRights) == vmx::kWrite,
        "a write to a read-only page exits in the right round");
}

void check_ept_code() {
  const u64 function = vmx::kSpareMemory;
  const auto call_with = [](u8 value, u64 rights) {
    const u64 frame = new_frame();
    copy(frame, constant, constant_end);
    at<u8>(frame + 1) = value;
    vmx::map_spare(function, frame, rights);
    vmx::invept();
    return vmx::enter(address_of(guest_call), kHot, function);
  };
  check(call_with(3, vmx::kAllRights).rax == 3 && call_with(4, vmx::kAllRights).rax == 4,
        "hot code follows EPT to another frame");
  const vmx::Exit exit = call_with(5, vmx::kRead);
  check(exit.reason == vmx::kEptViolation && exit.rip == function && exit.rcx == kHot,
        "and exits when it may not be executed");
}

// The exit writes to the VMCS. That write must not count as one more access to the APIC.
void check_vmcs_in_apic_page() {
  constexpr u64 kVirtualiseApic = 1;
  const u64 controls = vmx::read(vmx::Field::kSecondaryControls), page = vmx::current_vmcs();
  vmx::write(vmx::Field::kApicAccessPage, page);
  vmx::write(vmx::Field::kSecondaryControls, controls | kVirtualiseApic);
  vmx::invept();
  check_equal(vmx::enter(address_of(guest_read), 1, page).reason, vmx::kApicAccessExit,
              "an APIC-access page that holds the VMCS exits once");
  vmx::write(vmx::Field::kSecondaryControls, controls);
}

void check_host_interrupts() {
  constexpr u64 kExitOnInterrupt = 1, kExitOnWindow = 1 << 2, kActive = 0, kHalted = 1;
  constexpr u32 kVector = 0x30;
  const auto exit_from = [](u64 activity) {
    vmx::write(vmx::Field::kGuestActivity, activity);
    return vmx::enter(address_of(guest_read), 100 * kHot, address_of(guest_read)).reason;
  };
  const u64 pins = vmx::read(vmx::Field::kPinControls);
  vmx::write(vmx::Field::kPinControls, pins | kExitOnInterrupt);
  set_handler(kVector, [](Frame&) { end_of_interrupt(); });
  start_timer(kVector, 20000);
  check_equal(exit_from(kActive), vmx::kInterruptExit, "a clear IF does not keep the host out");
  asm volatile("sti; nop; cli" : : : "memory");
  start_timer(kVector, 20000);
  check_equal(exit_from(kHalted), vmx::kInterruptExit, "nor does a halt");
  asm volatile("sti; nop; cli" : : : "memory");
  vmx::write(vmx::Field::kPinControls, pins);

  const u64 controls = vmx::read(vmx::Field::kProcessorControls);
  vmx::write(vmx::Field::kProcessorControls, controls | kExitOnWindow);
  vmx::write(vmx::Field::kGuestFlags, flag::kAlwaysSet | flag::kInterrupts);
  check_equal(exit_from(kHalted), vmx::kInterruptWindowExit, "an open window ends a halt");
  vmx::write(vmx::Field::kProcessorControls, controls);
  vmx::write(vmx::Field::kGuestFlags, flag::kAlwaysSet);
  vmx::write(vmx::Field::kGuestActivity, kActive);
}

void check_blocked_nmi() {
  constexpr u64 kVirtualNmis = 1 << 3 | 1 << 5, kNmisBlocked = 1 << 3, kNmi = 0x80000202;
  const u64 pins = vmx::read(vmx::Field::kPinControls);
  vmx::write(vmx::Field::kPinControls, pins | kVirtualNmis);
  vmx::write(vmx::Field::kGuestBlocking, kNmisBlocked);
  vmx::write(vmx::Field::kInjectedEvent, kNmi);
  check_equal(vmx::enter(address_of(identify), 0, 1).reason, vmx::kInvalidGuestState,
              "a blocked NMI cannot be injected");
  vmx::write(vmx::Field::kInjectedEvent, 0);
  vmx::write(vmx::Field::kGuestBlocking, 0);
  vmx::write(vmx::Field::kPinControls, pins);
}

void check_posted_interrupts() {
  constexpr u32 kPinLimits = 0x481;
  constexpr u64 kPosted = 1 << 7, kExitOnInterrupt = 1, kTprShadow = 1 << 21,
                kVirtualDelivery = 1 << 9, kAcknowledgeOnExit = 1 << 15;
  if ((read_msr(kPinLimits) >> 32 & kPosted) == 0) return;
  const auto toggle = [] {
    const auto flip = [](vmx::Field field, u64 bits) {
      vmx::write(field, vmx::read(field) ^ bits);
    };
    flip(vmx::Field::kPinControls, kPosted | kExitOnInterrupt);
    flip(vmx::Field::kProcessorControls, kTprShadow);
    flip(vmx::Field::kSecondaryControls, kVirtualDelivery);
    flip(vmx::Field::kExitControls, kAcknowledgeOnExit);
  };
  toggle();
  vmx::write(vmx::Field::kVirtualApicPage, new_frame());
  vmx::write(vmx::Field::kPostedInterrupts, new_frame() + 64);
  check_equal(vmx::enter(address_of(identify), 0, 1).reason, vmx::kCpuidExit,
              "a posted-interrupt descriptor may lie in the middle of a page");
  toggle();
}

void check_exits() {
  constexpr u32 kProcessorLimits = 0x482;
  constexpr u64 kExitOnMonitorAndMwait = 1 << 29 | 1 << 10;
  check_equal(read_msr(kProcessorLimits) >> 32 & kExitOnMonitorAndMwait, kExitOnMonitorAndMwait,
              "the exits that Xen and KVM insist on are offered");
  check_equal(run(identify, {.rdi = kHot}).vector, kReturned, "CPUID runs in the host");
  check_equal(vmx::enter(address_of(identify), 0, kHot).reason, vmx::kCpuidExit,
              "the same loop exits in the guest");

  constexpr u64 kUsePreemptionTimer = 1 << 6;
  vmx::write(vmx::Field::kPinControls, vmx::read(vmx::Field::kPinControls) | kUsePreemptionTimer);
  vmx::write(vmx::Field::kPreemptionTimer, 5000);
  const vmx::Exit exit = vmx::enter(address_of(guest_spin), 0, 0);
  check_equal(exit.reason, vmx::kPreemptionExit, "the preemption timer ends an endless loop");
  note("rounds", exit.rax);
}

}  // namespace

void test_main() {
  vmx::start();
  check_vpid();
  check_ept_data();
  check_ept_code();
  check_vmcs_in_apic_page();
  check_host_interrupts();
  check_blocked_nmi();
  check_posted_interrupts();
  check_exits();
  // Last, because it leaves the guest in 32-bit code.
  check_equal(vmx::enter(address_of(guest_unpage), 0, 0).reason, vmx::kTripleFaultExit,
              "a restricted guest cannot turn paging off");
}
