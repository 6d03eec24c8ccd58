// System-management mode, which a guest can enter by sending itself an SMI.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

SNIPPET(count_visit, ".code16; inc word ptr [0x7000]; rsm; .code64");
SNIPPET(load_cr4, "mov cr4, rdi; ret");

// Stores ESI to the APIC's command register at RDI halfway through.
SNIPPET(interrupted_sum, R"(
2:add rax, rcx
  cmp rcx, rbx
  jne 3f
  mov [rdi], esi
3:dec rcx
  jnz 2b
  ret)");

void test_main() {
  constexpr u64 kVisits = 0x7000, kCommand = 0xfee00300, kRounds = 10 * kHot;
  copy(kSmiHandler, count_visit, count_visit_end);
  at<u16>(kVisits) = 0;
  for (unsigned bit = 0; bit < 32; ++bit) run(load_cr4, {.rdi = read_cr4() | u64{1} << bit});
  const u64 every_feature = read_cr4();
  note("CR4", every_feature);
  const Frame end =
      run(interrupted_sum, {.rcx = kRounds, .rbx = kRounds / 2, .rsi = kSmi, .rdi = kCommand});
  check_equal(at<u16>(kVisits), 1, "the handler runs once");
  check_equal(end.rax, kRounds * (kRounds + 1) / 2, "the interrupted loop carries on");
  check_equal(read_cr4(), every_feature, "RSM restores every bit that CR4 accepts");
}
