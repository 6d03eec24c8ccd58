// What no sound kernel asks for. Bochs would panic at much of it, where a processor carries on.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"
#include "tests/bare-metal/library/vmx.h"

SNIPPET(count_down, "2: dec rcx; jnz 2b; ret");
SNIPPET(load_msr, "rdmsr; ret");
SNIPPET(store_msr, "wrmsr; ret");
SNIPPET(call_monitor, "vmcall; ret");

// Reads in every size at each of RCX addresses from RDI on.
SNIPPET(read_every_way, R"(
2:mov al, [rdi]
  mov ax, [rdi]
  mov eax, [rdi]
  mov rax, [rdi]
  movups xmm0, [rdi]
  inc rdi
  dec rcx
  jnz 2b
  ret)");

SNIPPET(write_oddly, R"(
  mov [rdi], al
  mov [rdi], ax
  mov [rdi], rax
  mov [rdi + 1], eax
  ret)");

// Counts in RBX the fields below RCX that can be read, and writes each back.
SNIPPET(rewrite_fields, R"(
2:vmread rax, rcx
  jbe 3f
  inc rbx
3:vmwrite rcx, rax
  dec rcx
  jns 2b
  ret)");

namespace {

constexpr u64 kApic = 0xfee00000, kPriority = kApic + 0x80, kLogicalId = kApic + 0xd0,
              kFormat = kApic + 0xe0, kInitialCount = kApic + 0x380, kCount = kApic + 0x390,
              kDivider = kApic + 0x3e0;
constexpr u32 kVector = 0x30;

void check_apic_accesses() {
  check_equal(run(read_every_way, {.rcx = 0x400, .rdi = kApic}).vector, kReturned,
              "the APIC may be read in any size and place");
  run(write_oddly, {.rax = 0x2020, .rdi = kPriority});
  check_equal(at<u32>(kPriority), 0, "it ignores all but aligned writes of four bytes");
}

void check_destination_format() {
  constexpr u32 kLogical = 1 << 11, kUndefined = 0x5fffffff, kFlat = ~0U;
  const auto arrives = [](u32 format) {
    at<u32>(kFormat) = format;
    send_interrupt(1, kLogical | kVector);
    return run(count_down, {.rcx = kHot, .rflags = flag::kInterrupts}).vector == kVector;
  };
  at<u32>(kLogicalId) = 1 << 24;
  check(!arrives(kUndefined) && arrives(kFlat), "an undefined destination format matches nothing");
  end_of_interrupt();
}

void check_divider_change() {
  constexpr u32 kByOne = 0xb, kBy128 = 0xa, kTicks = 5000, kSlowTicks = 1000;
  start_timer(kVector, 0);
  at<u32>(kDivider) = kBy128;
  at<u32>(kInitialCount) = kTicks;
  run(count_down, {.rcx = kSlowTicks * 128 / 2});
  at<u32>(kDivider) = kByOne;
  const u32 left = at<u32>(kCount);
  check(left <= kTicks - kSlowTicks && left > kTicks - kSlowTicks - 20,
        "the timer keeps its count when its divider changes");
  check_equal(run(count_down, {.rcx = kTicks, .rflags = flag::kInterrupts}).vector, kVector,
              "and runs out at the new rate");
  end_of_interrupt();
}

void check_msrs() {
  constexpr u32 kPlatformInfo = 0xce;
  const auto exists = [](u64 index) { return run(load_msr, {.rcx = index}).vector == kReturned; };
  bool only_real_ones_take_writes = true;
  for (u64 index = 0; index < 0x1000; ++index) {
    const Frame value = run(load_msr, {.rcx = index});
    const bool readable = value.vector == kReturned;
    const bool writable =
        run(store_msr, {.rax = value.rax, .rcx = index, .rdx = value.rdx}).vector == kReturned;
    only_real_ones_take_writes &= readable || !writable;
  }
  check(only_real_ones_take_writes, "an MSR that cannot be read cannot be written");
  check(!exists(0x999) && !exists(0x4000'0000) && !exists(0xc001'0015),
        "an MSR that no such processor has faults");
  check(exists(kPlatformInfo), "one that only Bochs lacks does not");
}

void check_vmx() {
  constexpr u64 kVmcallInRoot = 1;
  vmx::start();
  check((run(call_monitor).rflags & flag::kZero) != 0 &&
            vmx::read(vmx::Field::kInstructionError) == kVmcallInRoot,
        "VMCALL in the host fails");
  const Frame end = run(rewrite_fields, {.rcx = 0x7fff});
  check(end.vector == kReturned && end.rbx > 100, "any VMCS field may be asked for");
}

}  // namespace

void test_main() {
  check_apic_accesses();
  check_destination_format();
  check_divider_change();
  check_msrs();
  check_vmx();
}
