#include "tests/bare-metal/library/report.h"

namespace {

constexpr u16 kSerialData = 0x3f8, kSerialStatus = 0x3fd;
constexpr u8 kHasInput = 0x01, kCanSend = 0x20;

void print_hex(u64 value) {
  print("0x");
  for (int shift = 60 - __builtin_clzll(value | 1) / 4 * 4; shift >= 0; shift -= 4) {
    put("0123456789abcdef"[value >> shift & 15]);
  }
}

}  // namespace

void check(bool condition, const char* sentence) {
  print(condition ? "PASS " : "FAIL ");
  print(sentence);
  put('\n');
}

void check_equal(u64 actual, u64 expected, const char* sentence) {
  check(actual == expected, sentence);
  if (actual == expected) return;
  note("  expected", expected);
  note("  actual", actual);
}

void note(const char* what, u64 value) {
  print(what);
  print(": ");
  print_hex(value);
  put('\n');
}

void put(char letter) {
  while ((in8(kSerialStatus) & kCanSend) == 0) pause();
  out8(kSerialData, letter);
}

void print(const char* text) {
  while (*text != '\0') put(*text++);
}

char get() {
  while ((in8(kSerialStatus) & kHasInput) == 0) pause();
  return static_cast<char>(in8(kSerialData));
}

void power_off() {
  out16(0x604, 0x2000);
  for (;;) asm volatile("cli; hlt");
}
