// SYSRET gives 32-bit code a usable stack, whatever SS held in the kernel.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// An interrupt from user mode leaves SS null too.
SNIPPET(return_with_null_stack, R"(
2:dec rbx
  jnz 2b
  mov ss, ebx
  sysret)");

SNIPPET(use_stack, ".code32; push 42; pop eax; int 0x3f; .code64");

void test_main() {
  constexpr u32 kEfer = 0xc0000080, kSelectors = 0xc0000081;
  constexpr u64 kSystemCalls = 1;
  write_msr(kEfer, read_msr(kEfer) | kSystemCalls);
  write_msr(kSelectors, u64{kUserData - 8} << 48);

  // 32-bit code cannot reach the user alias, so the first GiB is opened instead.
  page_entry(0, 4) = page_entry(0, 4) | page::kUser;
  page_entry(0, 3) = page_entry(0, 3) | page::kUser;
  write_cr3(read_cr3());

  const Frame end = run(return_with_null_stack, {.rcx = address_of(use_stack), .rbx = 10 * kHot});
  check(end.vector == kReturned && end.ss == kUserData, "32-bit user code runs");
  check_equal(at<u32>(snippet_stack() - 4), 42, "its stack pointer has 32 bits");
}
