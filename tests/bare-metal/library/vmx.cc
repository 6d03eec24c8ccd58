#include "tests/bare-metal/library/vmx.h"

#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

namespace vmx {
namespace {

// Encodings from appendix B of Intel's manual. Segment fields go up by two from ES's.
constexpr Field kGuestSelector{0x800}, kHostSelector{0xc00}, kEptPointer{0x201a},
    kLinkPointer{0x2800}, kEntryControls{0x4012}, kExitReason{0x4402}, kGuestLimit{0x4800},
    kGuestGdtLimit{0x4810}, kGuestIdtLimit{0x4812}, kGuestRights{0x4814}, kGuestCr0{0x6800},
    kGuestCr3{0x6802}, kGuestCr4{0x6804}, kGuestGdt{0x6816}, kGuestIdt{0x6818}, kGuestRsp{0x681c},
    kGuestRip{0x681e}, kHostCr0{0x6c00}, kHostCr3{0x6c02}, kHostCr4{0x6c04}, kHostTaskState{0x6c0a},
    kHostGdt{0x6c0c}, kHostIdt{0x6c0e}, kHostRsp{0x6c14}, kHostRip{0x6c16};
enum Segment : u8 { kEs, kCs, kSs, kDs, kFs, kGs, kLdt, kTask };

constexpr u32 kFeatureControl = 0x3a, kBasic = 0x480, kPinLimits = 0x481, kProcessorLimits = 0x482,
              kExitLimits = 0x483, kEntryLimits = 0x484, kSecondaryLimits = 0x48b;
constexpr u64 kWriteBack = 6;

u64 ept_pointer, spare_table;
bool launched;

Field of(Field first, int segment) {
  return Field(static_cast<u16>(first) + 2 * segment);
}

void set_controls(Field field, u32 limits, u64 wanted) {
  write(field, wanted | u32(read_msr(limits)));
}

void build_ept() {
  const u64 root = new_frame(), directories = new_frame(), low = new_frame(), spare = new_frame();
  spare_table = new_frame();
  at(root) = directories | kAllRights;
  at(directories) = low | kAllRights;
  at(directories + 8) = spare | kAllRights;
  at(spare) = spare_table | kAllRights;
  for (u64 i = 0; i < 512; ++i) {
    at(low + 8 * i) = i * kLargePage | page::kLarge | kWriteBack << 3 | kAllRights;
  }
  constexpr u64 kFourLevels = 3 << 3;
  ept_pointer = root | kFourLevels | kWriteBack;
}

void set_guest_segment(Segment segment, u64 selector, u64 limit, u64 rights) {
  write(of(kGuestSelector, segment), selector);
  write(of(kGuestLimit, segment), limit);
  write(of(kGuestRights, segment), rights);
}

void describe_guest_and_host() {
  constexpr u64 kUnusable = 1 << 16;
  for (int segment = kEs; segment <= kGs; ++segment) {
    const bool code = segment == kCs;
    const u64 selector = code ? kKernelCode : kKernelData;
    set_guest_segment(Segment(segment), selector, 0xffffffff, code ? 0xa09b : 0xc093);
    write(of(kHostSelector, segment), selector);
  }
  set_guest_segment(kLdt, 0, 0, kUnusable);
  set_guest_segment(kTask, kFirstTaskState, 0x67, 0x8b);
  write(of(kHostSelector, kGs + 1), kFirstTaskState);
  write(kHostTaskState, task_state_address(0));

  TablePointer gdt, idt;
  asm volatile("sgdt [%0]; sidt [%1]" : : "r"(&gdt), "r"(&idt) : "memory");
  const struct {
    Field guest, host;
    u64 value;
  } common[] = {{kGuestCr0, kHostCr0, read_cr0()},
                {kGuestCr3, kHostCr3, read_cr3()},
                {kGuestCr4, kHostCr4, read_cr4()},
                {kGuestGdt, kHostGdt, gdt.base},
                {kGuestIdt, kHostIdt, idt.base}};
  for (const auto& field : common) {
    write(field.guest, field.value);
    write(field.host, field.value);
  }
  write(kGuestGdtLimit, gdt.limit);
  write(kGuestIdtLimit, 0);  // an exception becomes a triple fault, and so an exit
  write(kGuestRsp, snippet_stack());
  write(Field::kGuestFlags, flag::kAlwaysSet);
  write(kLinkPointer, ~u64{0});
}

}  // namespace

u64 read(Field field) {
  u64 value;
  asm volatile("vmread %0, %1" : "=r"(value) : "r"(static_cast<u64>(field)) : "cc");
  return value;
}

void write(Field field, u64 value) {
  asm volatile("vmwrite %0, %1" : : "r"(static_cast<u64>(field)), "r"(value) : "cc");
}

void start() {
  constexpr u64 kLocked = 1, kVmxAllowed = 4;
  if ((read_msr(kFeatureControl) & kLocked) == 0) write_msr(kFeatureControl, kLocked | kVmxAllowed);
  write_cr4(read_cr4() | kCr4Vmx);
  const u64 revision = u32(read_msr(kBasic));
  const u64 regions[] = {frame_holding(revision), frame_holding(revision)};
  asm volatile("vmxon [%0]; vmclear [%0 + 8]; vmptrld [%0 + 8]" : : "r"(regions) : "memory", "cc");

  constexpr u64 kUseSecondary = 1U << 31, kUseEpt = 1 << 1, kUseVpid = 1 << 5, kLongMode = 1 << 9;
  set_controls(Field::kPinControls, kPinLimits, 0);
  set_controls(Field::kProcessorControls, kProcessorLimits, kUseSecondary);
  set_controls(Field::kSecondaryControls, kSecondaryLimits, kUseEpt | kUseVpid);
  set_controls(Field::kExitControls, kExitLimits, kLongMode);
  set_controls(kEntryControls, kEntryLimits, kLongMode);
  build_ept();
  write(kEptPointer, ept_pointer);
  write(Field::kVpid, 1);
  describe_guest_and_host();
}

u64 current_vmcs() {
  u64 address;
  asm volatile("vmptrst [%0]" : : "r"(&address) : "memory", "cc");
  return address;
}

Exit enter(u64 rip, u64 rcx, u64 rdi, u64 rax) {
  write(kGuestRip, rip);
  bool refused;
  asm volatile(R"(
      vmwrite %[host_rsp], rsp
      lea rdx, [rip + 2f]
      vmwrite %[host_rip], rdx
      test %[launched], %[launched]
      jz 1f
      vmresume
      jmp 2f
    1:vmlaunch
    2:)"
               : "+a"(rax), "+c"(rcx), "+D"(rdi), "=@ccbe"(refused)
               : [host_rsp] "r"(static_cast<u64>(kHostRsp)),
                 [host_rip] "r"(static_cast<u64>(kHostRip)), [launched] "r"(launched)
               : "rbx", "rdx", "rsi", "memory");
  if (refused) {
    check_equal(read(Field::kInstructionError), 0, "the guest is entered");
    power_off();
  }
  launched = true;
  return {read(kExitReason), read(kGuestRip), rax, rcx};
}

void map_spare(u64 guest_physical, u64 frame, u64 rights) {
  at(spare_table + (guest_physical - kSpareMemory) / kPage * 8) = frame | kWriteBack << 3 | rights;
}

void invept() {
  const u64 descriptor[] = {ept_pointer, 0};
  asm volatile("invept %0, [%1]" : : "r"(u64{1}), "r"(descriptor) : "memory", "cc");
}

void invvpid(u64 vpid) {
  const u64 descriptor[] = {vpid, 0};
  asm volatile("invvpid %0, [%1]" : : "r"(u64{1}), "r"(descriptor) : "memory", "cc");
}

void invvpid(u64 vpid, u64 address) {
  const u64 descriptor[] = {vpid, address};
  asm volatile("invvpid %0, [%1]" : : "r"(u64{0}), "r"(descriptor) : "memory", "cc");
}

}  // namespace vmx
