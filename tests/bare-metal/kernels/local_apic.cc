// The local APIC's modes and registers, where Bochs departed from Intel's manual.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

SNIPPET(wait_for_ever, "2: inc rax; jmp 2b");

namespace {

constexpr u32 kBase = 0x1b, kTscDeadline = 0x6e0, kCommand = 0x830, kSelfInterrupt = 0x83f;
constexpr u64 kDisabled = 0xfee00100, kEnabled = kDisabled | 1 << 11,
              kExtended = kEnabled | 1 << 10;
constexpr u64 kVersion = 0xfee00030, kProtectionFault = 13;
constexpr u32 kVector = 0x30;

// Not a snippet, because running one needs the APIC's page to tell which CPU this is.
bool faults(u32 index, u64 value) {
  static bool faulted;
  faulted = false;
  set_handler(kProtectionFault, [](Frame& frame) {
    constexpr u64 kLengthOfWrmsr = 2;
    faulted = true;
    frame.rip += kLengthOfWrmsr;
  });
  write_msr(index, value);
  set_handler(kProtectionFault, nullptr);
  return faulted;
}

void check_deadline() {
  constexpr u32 kDeadlineMode = 2 << 17, kTsc = 0x10;
  start_timer(kVector | kDeadlineMode, 0);
  const u64 deadline = read_msr(kTsc) + 20000;
  write_msr(kTscDeadline, deadline);
  check_equal(read_msr(kTscDeadline), deadline, "a deadline reads back");
  check_equal(run(wait_for_ever, {.rflags = flag::kInterrupts}).vector, kVector, "it fires");
  end_of_interrupt();
  check_equal(read_msr(kTscDeadline), 0, "and then reads as zero");
}

void check_modes() {
  const u32 version = at<u32>(kVersion);
  write_msr(kBase, kDisabled);
  check(at<u32>(kVersion) != version, "a disabled APIC leaves the address space");
  check(faults(kBase, kExtended), "it cannot go straight to x2APIC mode");
  write_msr(kBase, kEnabled);
  check_equal(at<u32>(kVersion), version, "it can be enabled again");
  check(!faults(kBase, kExtended), "and go to x2APIC mode from there");
}

void check_extended_registers() {
  constexpr u64 kToNobody = u64{0x1234} << 32 | kVector;
  write_msr(kCommand, kToNobody);
  check_equal(read_msr(kCommand), kToNobody, "the command register reads back");
  check(faults(kSelfInterrupt, 0x100 | kVector) && !faults(kSelfInterrupt, kVector),
        "the self-IPI register takes only a vector");
}

}  // namespace

void test_main() {
  check_deadline();
  check_modes();
  check_extended_registers();
}
