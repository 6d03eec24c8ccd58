// Interrupts land between the same two steps in both engines, and find a consistent state.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// The carry lives across instructions, where an interrupt may fall.
SNIPPET(count_together, R"(
2:inc rax
count_together_apart:
  stc
  adc rbx, 0
count_together_level:
  dec rcx
  jnz 2b
  ret)");
LABEL(count_together_apart);
LABEL(count_together_level);

SNIPPET(wait_for_ever, "2: inc rax; jmp 2b");
SNIPPET(long_copy, "rep movsb; ret");

// Sends itself an interrupt through the APIC at RDI, in each round, while interrupts are off.
SNIPPET(shadow_of_sti, R"(
2:mov [rdi], esi
  sti
  inc rax
shadow_of_sti_over:
  inc rbx
  cli
  dec rcx
  jnz 2b
  ret)");
LABEL(shadow_of_sti_over);

SNIPPET(never_open, R"(
  mov [rdi], esi
2:sti
  cli
  dec rcx
  jnz 2b
  ret)");

SNIPPET(open_by_popf, R"(
2:mov [rdi], esi
  push 0x202
  popfq
open_by_popf_open:
  cli
  dec rcx
  jnz 2b
  ret)");
LABEL(open_by_popf_open);

SNIPPET(sleep, "sti; hlt; inc rax; ret");

SNIPPET(time_a_loop, R"(
  rdtsc
  mov ebx, eax
2:rdtsc
  dec rcx
  jnz 2b
  sub eax, ebx
  ret)");

namespace {

constexpr u32 kVector = 0x30;
constexpr u64 kApicCommand = 0xfee00300, kToSelf = 1 << 18 | kVector;

u64 arrivals, wrong_arrivals, trail;

void arrive(const Frame& frame, bool as_expected) {
  ++arrivals;
  wrong_arrivals += as_expected ? 0 : 1;
  trail = trail * 31 + frame.rip + frame.rcx * 7 + frame.rflags;
  end_of_interrupt();
}

// Uneven periods reach every instruction of a loop.
void tick_again() {
  start_timer(kVector, 400 + arrivals % 13);
}

Frame run_with(Handler handler, u64 code, const Frame& start, bool as_user = false) {
  arrivals = wrong_arrivals = 0;
  set_handler(kVector, handler);
  const Frame end = as_user ? run_as_user(code, start) : run(code, start);
  start_timer(kVector, 0);
  // Take any interrupt that is still pending.
  set_handler(kVector, [](Frame&) { end_of_interrupt(); });
  asm volatile("sti; nop; cli" : : : "memory");
  return end;
}

void check_loop(bool as_user, const char* sentence) {
  constexpr u64 kRounds = 10000;
  const Handler handler = [](Frame& frame) {
    const u64 rip = frame.rip % kUserAlias;
    const bool apart =
        rip >= address_of(count_together_apart) && rip < address_of(count_together_level);
    arrive(frame, frame.rax - frame.rbx == (apart ? 1 : 0));
    tick_again();
  };
  tick_again();
  const Frame end = run_with(handler, address_of(count_together) + (as_user ? kUserAlias : 0),
                             {.rcx = kRounds, .rflags = flag::kInterrupts}, as_user);
  check(end.rax == kRounds && end.rbx == kRounds && arrivals > 50 && wrong_arrivals == 0, sentence);
}

// A reserved timer mode, periodic and deadline at once, with a period of nothing.
void check_timer_without_period() {
  constexpr u32 kPeriodicAndDeadline = 3 << 17, kTscDeadline = 0x6e0;
  set_handler(kVector, nullptr);
  start_timer(kVector, 0);
  start_timer(kVector | kPeriodicAndDeadline, 0);
  write_msr(kTscDeadline, 1);
  check_equal(run(wait_for_ever, {.rflags = flag::kInterrupts}).vector, kVector,
              "a timer without a period fires, and time goes on");
  end_of_interrupt();
}

void check_endless_loop() {
  set_handler(kVector, nullptr);
  start_timer(kVector, 20000);
  const Frame end = run(wait_for_ever, {.rflags = flag::kInterrupts});
  end_of_interrupt();
  check(end.vector == kVector && end.rax > 9700 && end.rax <= 10000,
        "the timer breaks into an endless loop on time");
  note("rounds", end.rax);
}

void check_string() {
  static constexpr u64 kBytes = 8 * kPage;
  static u64 source;
  source = map_new_pages(8);
  const u64 target = map_new_pages(8);
  for (u64 offset = 0; offset < kBytes; offset += 8) at(source + offset) = offset * 0x10001;
  const Handler handler = [](Frame& frame) {
    arrive(frame, frame.rsi - source + frame.rcx == kBytes);
    tick_again();
  };
  tick_again();
  run_with(handler, address_of(long_copy),
           {.rcx = kBytes, .rsi = source, .rdi = target, .rflags = flag::kInterrupts});
  bool copied = true;
  for (u64 offset = 0; offset < kBytes; offset += 8) {
    copied &= at(target + offset) == offset * 0x10001;
  }
  check(copied && arrivals > 50 && wrong_arrivals == 0,
        "a long REP MOVS is interrupted, and resumes");
}

void check_windows() {
  const Frame start = {.rcx = kHot, .rsi = kToSelf, .rdi = kApicCommand};
  run_with([](Frame& frame) { arrive(frame, frame.rip == address_of(shadow_of_sti_over)); },
           address_of(shadow_of_sti), start);
  check(arrivals == kHot && wrong_arrivals == 0, "after STI, exactly one instruction runs first");

  run_with([](Frame& frame) { arrive(frame, false); }, address_of(never_open), start);
  check_equal(arrivals, 0, "so STI and then CLI lets nothing in");

  run_with([](Frame& frame) { arrive(frame, frame.rip == address_of(open_by_popf_open)); },
           address_of(open_by_popf), start);
  check(arrivals == kHot && wrong_arrivals == 0, "after POPF, none does");

  start_timer(kVector, 1000000);
  const Frame end =
      run_with([](Frame& frame) { arrive(frame, frame.rax == 0); }, address_of(sleep), {});
  check(end.rax == 1 && arrivals == 1 && wrong_arrivals == 0, "HLT sleeps until the timer");
}

}  // namespace

void test_main() {
  check_loop(false, "ticks in a kernel loop see registers that match RIP");
  check_loop(true, "so do ticks in a user loop");
  check_endless_loop();
  check_timer_without_period();
  check_string();
  check_windows();
  check_equal(run(time_a_loop, {.rcx = kHot}).rax, 3 * kHot - 1, "the TSC counts every step");
  note("where they landed", trail);
}
