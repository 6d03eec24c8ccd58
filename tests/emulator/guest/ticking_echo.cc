// Sleeps between timer and serial interrupts, and echoes its input. It mixes random numbers and the
// time of each interrupt into memory, so any difference between two runs shows in their digests.
// Some keys act: q powers off, r resets, h halts with interrupts off, and t stops the timer.
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

namespace {

constexpr u8 kTimerVector = 0x30, kSerialVector = 0x34;
volatile u64 history;

void note_interrupt() {
  u64 random;
  asm volatile("rdrand %0" : "=r"(random) : : "cc");
  history = history * 31 + __builtin_ia32_rdtsc() + random;
  out8(0x20, 0x20);
}

void on_serial(Frame&) {
  while ((in8(0x3fd) & 1) != 0) {
    const char key = static_cast<char>(in8(0x3f8));
    put(key);
    if (key == 'q') power_off();
    if (key == 'r') out8(0xcf9, 6);
    if (key == 'h') asm volatile("cli; hlt");
    if (key == 't') out8(0x43, 0x30);
  }
  note_interrupt();
}

}  // namespace

void test_main() {
  set_handler(kTimerVector, [](Frame&) { note_interrupt(); });
  set_handler(kSerialVector, on_serial);
  const struct {
    u16 port;
    u8 value;
  } set_up[] = {
      // clang-format off
      {0x20, 0x11}, {0x21, kTimerVector}, {0x21, 0x04}, {0x21, 0x01}, {0x21, 0xee},  // 8259
      {0x43, 0x34}, {0x40, 0x00}, {0x40, 0x03},                                      // 8254
      {0x3fa, 0x07}, {0x3fc, 0x0b}, {0x3f9, 0x01},                                   // 16550
      // clang-format on
  };
  for (const auto& [port, value] : set_up) out8(port, value);
  print("ready\n");
  for (;;) asm volatile("sti; hlt");
}
