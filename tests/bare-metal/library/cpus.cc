#include "tests/bare-metal/library/cpus.h"

#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

LABEL(trampoline);
LABEL(trampoline_end);

namespace {

enum ApicRegister : u16 {
  kId = 0x20,
  kEndOfInterrupt = 0xb0,
  kSpurious = 0xf0,
  kCommand = 0x300,
  kDestination = 0x310,
  kTimerVector = 0x320,
  kTimerCount = 0x380,
  kTimerDivider = 0x3e0,
};

volatile u32& apic(ApicRegister which) {
  return at<u32>(0xfee00000 + which);
}

void (*volatile current_work)(unsigned);
volatile unsigned work_number;
unsigned finished;

void start_other_cpus() {
  constexpr u64 kTrampolineAddress = 0x8000;
  constexpr u32 kInit = 0x4500, kStartUp = 0x4600;
  copy(kTrampolineAddress, trampoline, trampoline_end);
  for (unsigned cpu = 1; cpu < kMaxCpus; ++cpu) {
    send_interrupt(cpu, kInit);
    send_interrupt(cpu, kStartUp | kTrampolineAddress / kPage);
  }
}

[[noreturn]] void serve() {
  for (unsigned done = 0;; ++done) {
    while (work_number == done) pause();
    current_work(this_cpu());
    __atomic_fetch_add(&finished, 1, __ATOMIC_SEQ_CST);
  }
}

}  // namespace

extern "C" [[noreturn]] void start_cpu(unsigned arrival) {
  set_up_interrupts(arrival);
  apic(kSpurious) = 0x1ff;
  if (arrival != 0) serve();

  out8(0x21, 0xff);  // mask the 8259s
  out8(0xa1, 0xff);
  test_main();
  print("DONE\n");
  power_off();
}

unsigned this_cpu() {
  return apic(kId) >> 24;
}

void on_every_cpu(void (*work)(unsigned cpu)) {
  if (work_number == 0) start_other_cpus();
  __atomic_store_n(&finished, 0, __ATOMIC_SEQ_CST);
  current_work = work;
  work_number = work_number + 1;
  work(0);
  while (__atomic_load_n(&finished, __ATOMIC_SEQ_CST) != kMaxCpus - 1) pause();
}

void send_interrupt(unsigned cpu, u32 vector) {
  apic(kDestination) = cpu << 24;
  apic(kCommand) = vector;
}

void end_of_interrupt() {
  apic(kEndOfInterrupt) = 0;
}

void start_timer(u32 vector, u32 ticks) {
  constexpr u32 kDivideByOne = 0xb;
  apic(kTimerDivider) = kDivideByOne;
  apic(kTimerVector) = vector;
  apic(kTimerCount) = ticks;
}
