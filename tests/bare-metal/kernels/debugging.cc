// Single steps, debug registers and alignment checks apply to code that is already hot.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

SNIPPET(walk, R"(
2:mov rax, [rdi]
walk_loaded:
  mov [rdi + 4], ecx
walk_stored:
  add rdi, rsi
  dec rcx
  jnz 2b
  ret)");
LABEL(walk_loaded);
LABEL(walk_stored);

// Ten rounds from the end, POPF sets the flags in RSI.
SNIPPET(set_flags_late, R"(
2:xor eax, eax
  cmp rcx, 10
  cmove rax, rsi
  push rax
  popfq
  mov rdx, [rdi]
set_flags_late_loaded:
  dec rcx
  jnz 2b
  ret)");
LABEL(set_flags_late_loaded);

SNIPPET(fill, "rep stosb; ret");

namespace {

constexpr u64 kWalkLength = 5;
constexpr u64 kDr6First = 1, kDr6SingleStep = 1 << 14;
constexpr u64 kBreakOnFetch = 0x00001, kBreakOnWrite = 0xd0001, kBreakOnAccess = 0xf0001;

u64 traps;

u64 count_traps(const u8* code, const Frame& start) {
  traps = 0;
  set_handler(kDebug, [](Frame& frame) {
    ++traps;
    frame.rflags |= flag::kResume;
  });
  run(code, start);
  set_handler(kDebug, nullptr);
  return traps;
}

void check_single_step(u64 data) {
  run(walk, {.rcx = kHot, .rdi = data});
  check_equal(count_traps(walk, {.rcx = kHot, .rdi = data, .rflags = flag::kTrap}),
              kWalkLength * kHot + 1, "TF traps after every instruction");
  check_equal(count_traps(fill, {.rcx = kHot, .rdi = data, .rflags = flag::kTrap}), kHot + 1,
              "and after every iteration of REP STOS");

  write_dr6(0);
  const Frame end = run(set_flags_late, {.rcx = kHot, .rsi = flag::kTrap, .rdi = data});
  check(end.vector == kDebug && end.rcx == 10 && end.rip == address_of(set_flags_late_loaded) &&
            (read_dr6() & kDr6SingleStep) != 0,
        "when POPF sets TF, the trap follows the next instruction");
}

Frame walk_with_breakpoint(u64 data, u64 address, u64 control) {
  write_dr0(address);
  write_dr6(0);
  write_dr7(control);
  const Frame end = run(walk, {.rcx = kHot, .rsi = 8, .rdi = data});
  write_dr7(0);
  return end;
}

bool broke_at(const Frame& end, const u8* next, u64 rounds_done) {
  return end.vector == kDebug && end.rip == address_of(next) && end.rcx == kHot - rounds_done &&
         (read_dr6() & kDr6First) != 0;
}

void check_breakpoints(u64 data) {
  constexpr u64 kRound = 200;
  const u64 word = data + 8 * kRound;
  check(
      broke_at(walk_with_breakpoint(data, address_of(walk_stored), kBreakOnFetch), walk_stored, 0),
      "an instruction breakpoint stops in the middle of a block");
  check(broke_at(walk_with_breakpoint(data, word + 4, kBreakOnWrite), walk_stored, kRound),
        "a write watchpoint traps after the store");
  check(broke_at(walk_with_breakpoint(data, word, kBreakOnAccess), walk_loaded, kRound),
        "an access watchpoint traps after the load");
  check_equal(walk_with_breakpoint(data, word, kBreakOnWrite).vector, kReturned,
              "a write watchpoint lets loads pass");

  write_dr0(address_of(walk_stored));
  write_dr7(kBreakOnFetch);
  const u64 hits = count_traps(walk, {.rcx = kHot, .rdi = data});
  write_dr7(0);
  check_equal(hits, kHot, "RF steps over a breakpoint once");
}

void check_alignment(u64 data) {
  const Frame start = {.rcx = kHot, .rsi = flag::kAlignmentCheck, .rdi = data + 1};
  const u64 loop = user_alias(set_flags_late);
  check_equal(run_as_user(loop, start).vector, kReturned, "AC does nothing without CR0.AM");
  write_cr0(read_cr0() | kCr0AlignmentMask);
  const Frame end = run_as_user(loop, start);
  check(end.vector == kAlignmentFault && end.rcx == 10, "with it a misaligned load faults");
  check_equal(run(loop, start).vector, kReturned, "but not in the kernel");
  check_equal(
      run_as_user(user_alias(walk), {.rcx = kHot, .rdi = data, .rflags = flag::kAlignmentCheck})
          .vector,
      kReturned, "and an aligned one never does");
}

}  // namespace

void test_main() {
  const u64 data = map_new_pages(1, page::kOrdinary | page::kUser);
  check_single_step(data);
  check_breakpoints(data);
  check_alignment(data);
}
