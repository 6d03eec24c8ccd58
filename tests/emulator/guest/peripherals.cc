// Talks only by screen and keyboard. It prints 100 numbered lines and a prompt, and then obeys
// keys: r prints bytes from virtio-rng; n exchanges ARP questions with the router, and prints the
// address that it is asked for; Esc powers off.
#include "tests/bare-metal/library/report.h"
#include "tests/emulator/guest/virtio.h"

namespace {

constexpr u64 kScreen = 0xb8000, kColumns = 80, kCells = 25 * kColumns;
u64 cursor;

void show(char glyph) {
  if (glyph == '\n') {
    cursor = (cursor / kColumns + 1) * kColumns;
  } else {
    at<u16>(kScreen + 2 * cursor++) = 0x0700 | glyph;
  }
  if (cursor == kCells) {
    u64 to = kScreen, from = kScreen + 2 * kColumns, count = (kCells - kColumns) / 4;
    asm volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    cursor -= kColumns;
    for (u64 cell = cursor; cell < kCells; ++cell) at<u16>(kScreen + 2 * cell) = 0x0720;
  }
}

void show_number(u64 number) {
  if (number >= 10) show_number(number / 10);
  show(static_cast<char>('0' + number % 10));
}

void show_bytes(u64 address) {
  for (u64 byte = 0; byte < 4; ++byte) {
    show_number(at<u8>(address + byte));
    show(byte < 3 ? '.' : '\n');
  }
}

void await_question() {
  constexpr u64 kHeader = 10, kOperation = kHeader + 21, kTarget = kHeader + 38;
  // clang-format off
  static constexpr u8 kQuestion[] = {
      0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x52, 0x54, 0, 0x12, 0x34, 0x56, 8, 6,
      0, 1, 8, 0, 6, 4, 0, 1,
      0x52, 0x54, 0, 0x12, 0x34, 0x56, 10, 0, 2, 99, 0, 0, 0, 0, 0, 0, 10, 0, 2, 2};
  // clang-format on
  const u16 ports = find_card(0x1000);
  Queue receive(ports, 0, 0x1000000), transmit(ports, 1, 0x1004000);
  for (u64 i = 0; i < sizeof kQuestion; ++i) at<u8>(transmit.buffer() + kHeader + i) = kQuestion[i];
  transmit.offer(kHeader + sizeof kQuestion, false);
  for (bool answered = false, asked = false; !answered || !asked;) {
    receive.offer(2048, true);
    receive.wait();
    const bool is_question = at<u8>(receive.buffer() + kOperation) == 1;
    if (is_question && !asked) show_bytes(receive.buffer() + kTarget);
    (is_question ? asked : answered) = true;
  }
}

}  // namespace

void test_main() {
  Queue random(find_card(0x1005), 0, 0x1008000);
  for (u64 line = 0; line < 100; ++line) {
    show_number(line);
    show('\n');
  }
  show('>');
  for (;;) {
    while ((in8(0x64) & 1) == 0) pause();
    const u8 key = in8(0x60);
    if (key == 0x01) power_off();
    if (key == 0x31) await_question();
    if (key == 0x13) {
      random.offer(4, true);
      random.wait();
      show_bytes(random.buffer());
    }
  }
}
