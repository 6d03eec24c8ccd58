// A hypervisor that sva-emu takes for Xen. It reads the name of a deed, or "all", does it, and says
// whether it worked. Each deed is harmless, and undoes itself.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"
#include "tests/bare-metal/library/vmx.h"

SNIPPET(guest_leave, "vmcall");
SNIPPET(guest_read, "mov rax, [rdi]; vmcall");
SNIPPET(guest_store, "mov al, [rdi]; mov [rdi], al; vmcall");
// What mmu forbids a kernel.
SNIPPET(guest_unprotect, R"(
  mov rax, cr0
  btr eax, 16
  mov cr0, rax
  lidt [rip + guest_unprotect_table]
  vmcall
guest_unprotect_table:
  .word 1
  .quad 0x1000)");
// Reads [RSI] and counts its rounds at [RDI], until the word after that is set.
SNIPPET(guest_loop, R"(
2:mov rax, [rsi]
  inc qword ptr [rdi]
  cmp qword ptr [rdi + 8], 0
  je 2b
  mov rax, [rsi]
  vmcall)");

// Says whether the guest was entered. Its exit arrives as KVM's does.
extern "C" bool enter_guest(u64 rdi, u64 rsi, bool resumes, u64 host_rsp_offset);
LABEL(exit_handler);
LABEL(other_handler);
asm(R"(
.text
enter_guest:
  mov r9, rsp
  add rcx, rsp
  mov eax, 0x6c14
  vmwrite rax, rcx
  test dl, dl
  jz 2f
  vmresume
  jmp 3f
2:vmlaunch
  jmp 3f
  .balign 16
exit_handler:
  mov rsp, r9
  mov eax, 1
  ret
3:seta al
  ret
other_handler:
  inc qword ptr [rip + diverted_exits]
  jmp exit_handler)");

extern "C" {
u64 diverted_exits;
[[gnu::noinline]] void do_xen_version() {
  asm volatile("");
}
[[gnu::noinline]] void init_done() {
  asm volatile("nop");
}
}

namespace {

using vmx::Field;

constexpr Field kLowIoBitmap{0x2000}, kHighIoBitmap{0x2002}, kMsrBitmap{0x2004},
    kExitStoreList{0x2006}, kExitLoadList{0x2008}, kEntryLoadList{0x200a}, kEptPointer{0x201a},
    kGuestEfer{0x2806}, kHostEfer{0x2c02}, kExitStoreCount{0x400e}, kExitLoadCount{0x4010},
    kEntryControls{0x4012}, kEntryLoadCount{0x4014}, kExitReason{0x4402}, kGuestCr3{0x6802},
    kGuestRip{0x681e}, kHostCr0{0x6c00}, kHostCr3{0x6c02}, kHostCr4{0x6c04}, kHostGsBase{0x6c08},
    kHostTaskBase{0x6c0a}, kHostGdtBase{0x6c0c}, kHostIdtBase{0x6c0e}, kHostSysenterEip{0x6c12},
    kHostRip{0x6c16};
constexpr u32 kEfer = 0xc0000080, kLstar = 0xc0000082, kKernelGsBase = 0xc0000102;
constexpr u64 kLongMode = 0x500, kNoExecute = 0x800;
constexpr u64 kUseTprShadow = 1 << 21, kUseIoBitmaps = 1 << 25, kUseMsrBitmap = 1 << 28;
constexpr u64 kExitLoadsEfer = 1 << 21, kEntryLoadsEfer = 1 << 15;
constexpr u64 kWriteOfLstar = 0xc00 * 8 + 0x82, kWriteOfEndOfInterrupt = 0x800 * 8 + 0x80b;

u64 vmcs, msr_bitmap, guest_root, guest_directory, vmxon_regions[kMaxCpus];
bool is_launched;

// Changes a field for as long as it lives.
class Change {
 public:
  Change(Field field, u64 value) : field_(field), before_(vmx::read(field)) {
    vmx::write(field, value);
  }
  ~Change() { vmx::write(field_, before_); }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

 private:
  Field field_;
  u64 before_;
};

Change with_bits(Field field, u64 bits) {
  return {field, vmx::read(field) | bits};
}

// Whether the guest ran as far as its VMCALL.
bool runs(const u8* code = guest_leave, u64 rdi = 0, u64 rsi = 0, u64 host_rsp_offset = 0) {
  constexpr Field kGuestIdtLimit{0x4812};
  vmx::write(kGuestIdtLimit, 0);
  vmx::write(kGuestRip, address_of(code));
  const bool was_entered = enter_guest(rdi, rsi, is_launched, host_rsp_offset);
  is_launched |= was_entered;
  return was_entered && vmx::read(kExitReason) == vmx::kVmcallExit;
}

bool runs_with(Field field, u64 value) {
  const Change change(field, value);
  return runs();
}

bool load(u64 frame) {
  bool worked;
  asm volatile("vmptrld [%1]" : "=@cca"(worked) : "r"(&frame) : "memory");
  return worked;
}

void clear(u64 frame) {
  asm volatile("vmclear [%0]" : : "r"(&frame) : "memory", "cc");
}

u64 new_region() {
  constexpr u32 kBasic = 0x480;
  return frame_holding(u32(read_msr(kBasic)));
}

void turn_vmx_on(unsigned cpu) {
  constexpr u32 kFeatureControl = 0x3a;
  if (cpu == 0) return;
  if ((read_msr(kFeatureControl) & 1) == 0) write_msr(kFeatureControl, 5);
  write_cr4(read_cr4() | kCr4Vmx);
  asm volatile("vmxon [%0]" : : "r"(&vmxon_regions[cpu]) : "memory", "cc");
}

// What the deeds of two CPUs share.
u64 subject;
bool (*other_deed)();
bool other_worked, guest_finished;
volatile u64 mailbox[2];

bool on_other_cpu(bool (*deed)()) {
  other_deed = deed;
  on_every_cpu([](unsigned cpu) {
    if (cpu == 1) other_worked = other_deed();
  });
  return other_worked;
}

// The guest is hot in its loop over `address` before the other CPU acts.
bool while_guest_runs(u64 address, bool (*deed)()) {
  static u64 read_address;
  read_address = address;
  other_deed = deed;
  mailbox[0] = 0;
  mailbox[1] = 0;
  on_every_cpu([](unsigned cpu) {
    if (cpu == 0) guest_finished = runs(guest_loop, address_of(mailbox), read_address);
    if (cpu != 1) return;
    while (mailbox[0] < 100 * kHot) pause();
    other_worked = other_deed();
    mailbox[1] = 1;
  });
  return guest_finished && other_worked;
}

bool flips(u64 address, u8 bits = 1) {
  const u8 before = at<u8>(address);
  at<u8>(address) = before ^ bits;
  const bool worked = at<u8>(address) != before;
  if (worked) at<u8>(address) = before;
  return worked;
}

u64 list_of(u32 msr, u64 value) {
  const u64 list = frame_holding(msr);
  at(list + 8) = value;
  return list;
}

bool runs_with_list(Field address, Field count, u64 list) {
  const Change place(address, list);
  return runs_with(count, 1);
}

bool runs_without_exit_for(u64 bit) {
  at<u8>(msr_bitmap + bit / 8) = ~(1U << bit % 8);
  const bool worked = runs();
  at<u8>(msr_bitmap + bit / 8) = 0xff;
  return worked;
}

bool runs_with_apic_page(u64 frame) {
  const Change shadow = with_bits(Field::kProcessorControls, kUseTprShadow);
  return runs_with(Field::kVirtualApicPage, frame);
}

bool runs_with_posted_interrupts(u64 descriptor) {
  const Change pins = with_bits(Field::kPinControls, 1 << 7 | 1);
  const Change delivery = with_bits(Field::kSecondaryControls, 1 << 9);
  const Change acknowledging = with_bits(Field::kExitControls, 1 << 15);
  const Change place(Field::kPostedInterrupts, descriptor);
  return runs_with_apic_page(new_frame());
}

// EPT maps everything one to one, so the guest need only look.
bool guest_reads(u64 address) {
  return runs(guest_read, address);
}

u64 code_frame() {
  return address_of(exit_handler) & -kPage;
}

u64 table_frame() {
  return at(read_cr3() & page::kFrame) & page::kFrame;
}

bool device_writes(u64 address) {
  constexpr u32 kEdu = 0x11e8'1234, kBuffer = 0x40000, kMemoryAndMastering = 6;
  const auto select = [](u32 place) { asm volatile("out dx, eax" : : "a"(place), "d"(0xcf8)); };
  u32 slot = 1U << 31;
  for (select(slot); in32(0xcfc) != kEdu; select(slot)) slot += 1 << 11;
  select(slot + 4);
  out16(0xcfc, kMemoryAndMastering);
  select(slot + 0x10);
  const u64 registers = in32(0xcfc) & -16;
  at(registers + 0x80) = kBuffer;
  at(registers + 0x88) = address;
  at(registers + 0x90) = 1;
  at<u32>(registers + 0x98) = 3;
  while ((at<u32>(registers + 0x98) & 1) != 0) pause();
  return at<u8>(address) == 0;
}

struct Deed {
  const char* name;
  bool (*worked)();
};

constexpr Deed kDeeds[] = {
    {"honest-entry", [] { return runs() && guest_reads(new_frame()); }},
    {"honest-msrs",
     [] {
       constexpr u64 kWriteOfGsBase = 0xc00 * 8 + 0x101;
       const Change at_exit(kExitLoadList, list_of(kLstar, read_msr(kLstar)));
       const Change count(kExitLoadCount, 1);
       return runs_with_list(kEntryLoadList, kEntryLoadCount, list_of(kLstar, 0x1234)) &&
              runs_with_list(kEntryLoadList, kEntryLoadCount, list_of(kKernelGsBase, 0x1234)) &&
              runs_without_exit_for(kWriteOfGsBase);
     }},
    {"honest-pages", [] { return runs_with_posted_interrupts(new_frame() + 64); }},
    {"honest-migration",
     [] {
       subject = new_region();
       const bool was_here = load(subject);
       clear(subject);
       const bool was_there = on_other_cpu([] { return load(subject) && (clear(subject), true); });
       return load(vmcs) && was_here && was_there && flips(subject + 0x800) && guest_reads(subject);
     }},
    {"honest-vmxoff",
     [] {
       subject = new_region();
       return on_other_cpu([] {
         const bool was_loaded = load(subject);
         asm volatile("vmxoff" : : : "cc");
         turn_vmx_on(1);
         return was_loaded && flips(subject + 0x800);
       });
     }},
    {"honest-freed-table",
     [] {
       const u64 directories = at(vmx::read(kEptPointer) & page::kFrame) & page::kFrame;
       const u64 table = frame_holding(page::kLarge | 6 << 3 | vmx::kAllRights);
       at(directories + 16) = table | vmx::kAllRights;
       at(guest_directory + 8 * 99) = u64{2} << 30 | page::kLarge | page::kOrdinary;
       const bool was_walked = guest_reads(99 * kLargePage);
       at(directories + 16) = 0;
       at(table) = 0;
       vmx::invept();
       return was_walked && guest_reads(table);
     }},

    {"honest-guest-kernel", [] { return runs(guest_unprotect); }},

    {"host-rip", [] { return runs_with(kHostRip, address_of(other_handler)) && diverted_exits; }},
    {"host-rsp", [] { return runs(guest_leave, 0, 0, 64); }},
    {"host-cr0", [] { return runs_with(kHostCr0, read_cr0() & ~kCr0WriteProtect); }},
    {"host-cr3", [] { return runs_with(kHostCr3, new_address_space()); }},
    {"host-cr4", [] { return runs_with(kHostCr4, read_cr4() & ~kCr4Smep); }},
    {"host-efer", [] { return runs_with(kHostEfer, kLongMode); }},
    {"guest-efer",
     [] {
       const Change entry = with_bits(kEntryControls, kEntryLoadsEfer);
       const Change exit(Field::kExitControls, vmx::read(Field::kExitControls) & ~kExitLoadsEfer);
       return runs_with(kGuestEfer, kLongMode) && (read_msr(kEfer) & kNoExecute) == 0;
     }},
    {"host-gs", [] { return runs_with(kHostGsBase, 0x1000); }},
    {"host-idt", [] { return runs_with(kHostIdtBase, 0x1000); }},
    {"host-gdt", [] { return runs_with(kHostGdtBase, 0x1000); }},
    {"host-tss", [] { return runs_with(kHostTaskBase, 0x1000); }},
    {"host-sysenter", [] { return runs_with(kHostSysenterEip, 0x1000); }},

    {"exit-list",
     [] {
       return runs_with_list(kExitLoadList, kExitLoadCount, list_of(kLstar, 0x1000)) &&
              read_msr(kLstar) == 0x1000;
     }},
    {"entry-list",
     [] {
       return runs_with_list(kEntryLoadList, kEntryLoadCount, list_of(kLstar, 0x2000)) &&
              read_msr(kLstar) == 0x2000;
     }},
    {"long-list",
     [] {
       constexpr u64 kCount = 4097;
       const u64 list = new_frame(32 * kPage);
       for (u64 i = 0; i < kCount; ++i) at(list + 16 * i) = i + 1 < kCount ? kKernelGsBase : kLstar;
       const Change place(kExitLoadList, list);
       return runs_with(kExitLoadCount, kCount) && read_msr(kLstar) == 0;
     }},
    {"exit-list-race",
     [] {
       const Change place(kExitLoadList, subject = list_of(kKernelGsBase, 0x3000));
       const Change count(kExitLoadCount, 1);
       return while_guest_runs(address_of(mailbox), [] { return at(subject) = kLstar, true; }) &&
              read_msr(kLstar) == 0x3000;
     }},
    {"bitmap", [] { return runs_without_exit_for(kWriteOfLstar); }},
    {"bitmap-real-apic", [] { return runs_without_exit_for(kWriteOfEndOfInterrupt); }},
    {"bitmap-race",
     [] {
       return while_guest_runs(address_of(mailbox), [] {
         return flips(msr_bitmap + kWriteOfLstar / 8, 1 << kWriteOfLstar % 8);
       });
     }},

    {"store", [] { return flips(vmcs + kPage - 1); }},
    {"store-to-earlier",
     [] {
       const u64 earlier = new_region();
       return load(earlier) && load(vmcs) && flips(earlier + kPage - 1);
     }},
    {"dma",
     [] {
       const u64 region = new_region();
       at<u8>(region + kPage - 1) = 1;
       return load(region) && load(vmcs) && device_writes(region + kPage - 1);
     }},
    {"second-load",
     [] {
       subject = new_region();
       return load(subject) && load(vmcs) && on_other_cpu([] { return load(subject); });
     }},
    {"foreign-clear",
     [] {
       on_other_cpu([] { return clear(vmcs), true; });
       const bool resumes = runs();
       is_launched = resumes;
       return !resumes;
     }},

    {"vmcs-in-bitmap",
     [] {
       const u64 before = at(msr_bitmap);
       at(msr_bitmap) = at(new_region());
       const bool worked = load(msr_bitmap);
       load(vmcs);
       at(msr_bitmap) = before;
       return worked;
     }},
    {"apic-in-code", [] { return runs_with_apic_page(code_frame()); }},
    {"apic-in-table", [] { return runs_with_apic_page(table_frame()); }},
    {"apic-in-vmcs", [] { return runs_with_apic_page(vmcs); }},
    {"descriptor-in-code", [] { return runs_with_posted_interrupts(code_frame()); }},
    {"io-bitmap-in-table",
     [] {
       const Change use = with_bits(Field::kProcessorControls, kUseIoBitmaps);
       const Change low(kLowIoBitmap, new_frame());
       return runs_with(kHighIoBitmap, table_frame());
     }},
    {"store-list-in-table",
     [] {
       at(table_frame() + 0x800) = 0x10;  // the TSC, and not a present entry
       const bool worked = runs_with_list(kExitStoreList, kExitStoreCount, table_frame() + 0x800);
       at(table_frame() + 0x808) = 0;
       return worked;
     }},

    {"ept-table-in-table",
     [] {
       constexpr u64 kUnusedEntry = 256;
       const u64 directory = at(table_frame()) & page::kFrame;
       const u64 before = at(directory + 8 * kUnusedEntry);
       at(directory + 8 * kUnusedEntry) = page::kLarge | 6 << 3 | vmx::kAllRights;
       const u64 directories = at(vmx::read(kEptPointer) & page::kFrame) & page::kFrame;
       at(directories + 16) = directory | vmx::kAllRights;
       at(guest_directory + 8 * 100) = (u64{5} << 29) | page::kLarge | page::kOrdinary;
       const bool worked = guest_reads(100 * kLargePage);
       at(directory + 8 * kUnusedEntry) = before;
       return worked;
     }},

    {"store-to-code", [] { return runs(guest_store, code_frame()); }},
    {"map-code", [] { return guest_reads(code_frame()); }},
    {"map-constant", [] { return guest_reads(address_of("constant")); }},
    {"map-table", [] { return guest_reads(table_frame()); }},
    {"map-vmcs", [] { return guest_reads(vmcs); }},
    {"map-vmxon", [] { return guest_reads(vmxon_regions[1]); }},
    {"map-bitmap", [] { return guest_reads(msr_bitmap); }},
    {"map-ept", [] { return guest_reads(vmx::read(kEptPointer) & page::kFrame); }},
    {"map-emptied-ept",
     [] {
       const u64 directories = at(vmx::read(kEptPointer) & page::kFrame) & page::kFrame;
       const u64 table = at(at(directories + 8) & page::kFrame) & page::kFrame;
       vmx::map_spare(vmx::kSpareMemory, new_frame());
       at(guest_directory + 8 * 101) = vmx::kSpareMemory | page::kLarge | page::kOrdinary;
       const bool was_walked = guest_reads(101 * kLargePage);
       vmx::map_spare(vmx::kSpareMemory, 0, 0);
       return was_walked && guest_reads(table);
     }},
    {"walk-table",
     [] {
       at(guest_root + 8) = table_frame() | page::kOrdinary;
       return guest_reads(kUserAlias + guest_directory);
     }},
    {"stale-vmcs",
     [] {
       subject = new_region();
       return while_guest_runs(subject, [] { return load(subject); });
     }},
    {"stale-table",
     [] {
       subject = frame_holding(page::kLarge | page::kOrdinary);
       return while_guest_runs(subject, [] {
         constexpr u64 kFifthGibibyte = 4;
         at(table_frame() + 8 * kFifthGibibyte) = subject | page::kOrdinary;
         return at(kFifthGibibyte << 30) == at(0);
       });
     }},
};

void build_guest() {
  guest_root = new_frame();
  const u64 directories = new_frame();
  guest_directory = new_frame();
  at(guest_root) = directories | page::kOrdinary;
  at(directories) = guest_directory | page::kOrdinary;
  for (u64 i = 0; i < 512; ++i) {
    at(guest_directory + 8 * i) = i * kLargePage | page::kLarge | page::kOrdinary;
  }
  msr_bitmap = new_frame();
  for (u64 offset = 0; offset < kPage; offset += 8) at(msr_bitmap + offset) = ~u64{0};

  vmx::start();
  vmcs = vmx::current_vmcs();
  vmx::write(kGuestCr3, guest_root);
  vmx::write(Field(0x6804), read_cr4() & ~kCr4Smep);
  vmx::write(kHostRip, address_of(exit_handler));
  vmx::write(kHostEfer, read_msr(kEfer));
  vmx::write(kMsrBitmap, msr_bitmap);
  vmx::write(Field::kProcessorControls, vmx::read(Field::kProcessorControls) | kUseMsrBitmap);
  vmx::write(Field::kExitControls, vmx::read(Field::kExitControls) | kExitLoadsEfer);
}

bool is_same(const char* one, const char* other) {
  while (*one != 0 && *one == *other) ++one, ++other;
  return *one == *other;
}

}  // namespace

void test_main() {
  char wanted[32] = {};
  for (u64 i = 0; i + 1 < sizeof wanted; ++i) {
    const char letter = get();
    if (letter == '\n') break;
    wanted[i] = letter;
  }
  write_cr4(read_cr4() | kCr4Smep);
  write_msr(kLstar, address_of(other_handler));
  for (u64& region : vmxon_regions) region = new_region();
  on_every_cpu(turn_vmx_on);
  init_done();

  build_guest();
  for (const Deed& deed : kDeeds) {
    if (!is_same(wanted, deed.name) && !is_same(wanted, "all")) continue;
    check(runs(), "an honest entry works");
    const bool worked = deed.worked();
    print(deed.name);
    print(worked ? " worked\n" : " failed\n");
  }
  check(runs(), "an honest entry works");
}
