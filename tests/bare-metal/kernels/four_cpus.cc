// Four CPUs share counters, interrupts, code and page tables.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// These follow the C calling convention, because `run` is for CPU 0 only.
SNIPPET(add_locked, R"(
2:lock inc qword ptr [rdi]
  dec rsi
  jnz 2b
  ret)");

SNIPPET(add_under_lock, R"(
2:mov eax, 1
  xchg [rdi + 8], eax
  test eax, eax
  jz 3f
  pause
  jmp 2b
3:mov rax, [rdi]
  inc rax
  mov [rdi], rax
  mov dword ptr [rdi + 8], 0
  dec rsi
  jnz 2b
  ret)");

SNIPPET(add_racing, R"(
2:mov rax, [rdi]
  inc rax
  mov [rdi], rax
  dec rsi
  jnz 2b
  ret)");

// Counts rounds at RDI until its own immediate is no longer zero.
SNIPPET(spin_until_patched, R"(
2:mov eax, 0
  lock inc qword ptr [rdi]
  test eax, eax
  jz 2b
  ret)");

// Counts rounds at RDI until the word at RSI is no longer zero.
SNIPPET(spin_until_set, R"(
2:mov rax, [rsi]
  lock inc qword ptr [rdi]
  test rax, rax
  jz 2b
  ret)");

namespace {

constexpr u64 kRounds = 30000;
constexpr u32 kVector = 0x30;

alignas(16) volatile u64 shared[2];
volatile u64 results[kMaxCpus];
u64 address;

u64 call(u64 function, u64 second) {
  return reinterpret_cast<u64 (*)(volatile u64*, u64)>(function)(shared, second);
}

u64 total_of(const u8* adder) {
  address = address_of(adder);
  shared[0] = 0;
  on_every_cpu([](unsigned) { call(address, kRounds); });
  return shared[0];
}

// Leaves time for every other CPU to be spinning.
void wait_for_spinning() {
  for (const u64 start = shared[0]; shared[0] < start + 10 * kRounds;) pause();
}

bool others_got(u64 value) {
  return results[1] == value && results[2] == value && results[3] == value;
}

void check_relay() {
  static constexpr u64 kLaps = 20;
  set_handler(kVector, [](Frame&) {
    const unsigned cpu = this_cpu();
    results[cpu] = results[cpu] + 1;
    end_of_interrupt();
    if (cpu != 0 || results[0] < kLaps) send_interrupt((cpu + 1) % kMaxCpus, kVector);
  });
  on_every_cpu([](unsigned cpu) {
    if (cpu == 0) send_interrupt(1, kVector);
    while (results[cpu] < kLaps) asm volatile("sti; hlt; cli" : : : "memory");
  });
  check(results[0] == kLaps && others_got(kLaps), "an interrupt is passed round halted CPUs");
}

void check_patching() {
  address = map_new_pages(1);
  copy(address, spin_until_patched, spin_until_patched_end);
  on_every_cpu([](unsigned cpu) {
    if (cpu != 0) {
      results[cpu] = call(address, 0);
    } else {
      wait_for_spinning();
      at<u8>(address + 1) = 7;
    }
  });
  check(others_got(7), "one CPU changes the loop that the others are running");
}

void check_shootdown() {
  address = map_new_pages(1);
  for (volatile u64& result : results) result = 0;
  set_handler(kVector, [](Frame&) {
    invlpg(address);
    end_of_interrupt();
  });
  on_every_cpu([](unsigned cpu) {
    if (cpu != 0) {
      asm volatile("sti" : : : "memory");
      results[cpu] = call(address_of(spin_until_set), address);
      asm volatile("cli" : : : "memory");
      return;
    }
    wait_for_spinning();
    map(address, frame_holding(9));
    wait_for_spinning();
    check(others_got(0), "INVLPG leaves the other CPUs' TLBs alone");
    for (unsigned other = 1; other < kMaxCpus; ++other) send_interrupt(other, kVector);
  });
  check(others_got(9), "until each is interrupted and flushes its own");
}

void check_topology() {
  constexpr u32 kCaches = 0x04, kTopology = 0x0b;
  check(cpuid(kTopology, 0).eax == 0 && cpuid(kTopology, 1).eax == 2,
        "the APIC's id counts four cores, and no threads");
  const auto sharers = [](u32 cache) { return (cpuid(kCaches, cache).eax >> 14 & 0xfff) + 1; };
  check(sharers(0) == 1 && sharers(2) == 1 && sharers(3) == 4, "they share only the last cache");
}

}  // namespace

void test_main() {
  check_topology();
  check_equal(total_of(add_locked), kMaxCpus * kRounds, "locked increments all count");
  check_equal(total_of(add_under_lock), kMaxCpus * kRounds, "so do those under a spin lock");
  note("racing increments", total_of(add_racing));
  check_relay();
  check_patching();
  check_shootdown();
}
