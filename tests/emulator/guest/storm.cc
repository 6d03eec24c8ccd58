// Pokes every device at random, by ports and through memory, and then stores a hash of what it saw.
// It spares only the ways to end the run, and its own memory.
#include "tests/bare-metal/library/report.h"
#include "tests/emulator/guest/virtio.h"

namespace {

constexpr u64 kRings = 0x1000000, kRingsSize = 0x10000;
constexpr struct {
  u16 first, count;
} kPorts[] = {{0x20, 2},    {0xa0, 2},    {0x4d0, 2},     {0x40, 4},      {0x60, 5},
              {0x70, 2},    {0x3c0, 32},  {0x3f8, 8},     {0x600, 12},    {0xcfc, 4},
              {0xc000, 32}, {0xc080, 32}, {0xc100, 0x60}, {0xc100, 0x60}, {0x1000, 0xefff}};
constexpr struct {
  u64 first, size;
} kMemory[] = {{0xb8000, 0x8000}, {0xfec00000, 0x48}, {0xe0000000, 0x1000}};

u64 state;

u64 next() {
  state ^= state << 13;
  state ^= state >> 7;
  return state ^= state << 17;
}

bool ends_run(u64 port, u8 value) {
  return port == 0x605 || (port == 0x64 && (value >= 0xf0 || value == 0xd1));
}

void write_port(u16 port, u32 value) {
  const u64 size = 1U << next() % 3;
  for (u64 byte = 0; byte < size; ++byte) {
    if (ends_run(port + byte, value >> 8 * byte)) return;
  }
  // Where a ring lies is for `restart_card` to say.
  if (port >= 0xc000 && port % 32 == 8) return;
  if (size == 1) out8(port, value);
  if (size == 2) out16(port, value);
  if (size == 4) out32(port, value);
}

// With requests that are often sound, so that they get as far as the device.
void restart_card() {
  constexpr u16 kDevices[] = {0x1000, 0x1001, 0x1005};
  const u16 ports = find_card(kDevices[next() % 3]);
  const u64 base = kRings + next() % 4 * 0x4000;
  out8(ports + 18, 0);
  Queue queue(ports, next() % 2, base);
  for (u64 i = 0; i < 8; ++i) {
    at<u64>(base + 16 * i) = next() % 8 == 0 ? next() | 1ULL << 40 : kRings + kRingsSize;
    at<u32>(base + 16 * i + 8) = next() % 2 == 0 ? 16 : next() % 2000;
    at<u32>(base + 16 * i + 12) = next() % 4 | next() % 8 << 16;
    at<u16>(base + 0x1004 + 2 * i) = next() % 9;
  }
  at<u16>(base + 0x1002) = next() % 9;
  out16(ports + 16, 0);
  // Any register but the BARs, which would move out of the storm.
  out32(0xcf8, 0x80000000 | next() % 7 << 11 | (0x28 + next() % 0x40));
}

}  // namespace

void test_main() {
  asm volatile("rdrand %0" : "=r"(state) : : "cc");
  u64 seen = 0;
  for (int round = 0; round < 60'000; ++round) {
    const auto& ports = kPorts[next() % (sizeof kPorts / sizeof *kPorts)];
    const auto& memory = kMemory[next() % (sizeof kMemory / sizeof *kMemory)];
    const u16 port = ports.first + next() % ports.count;
    const u64 address = memory.first + next() % memory.size;
    const u64 choice = next() % 64;
    seen *= 31;
    if (choice == 0) {
      restart_card();
    } else if (choice < 4) {
      seen += at<u64>(address);
    } else if (choice < 8 && address < 0xfec00000) {
      at<u32>(address) = next();
    } else if (choice < 8) {
      at<u32>(address) = next() & 0xf8f8f8f8;  // fixed interrupts only, which stay pending
    } else if (choice < 24) {
      seen += next() % 2 == 0 ? in8(port) : in32(port);
    } else {
      write_port(port, next() >> next() % 2 * 60);
    }
  }
  at<u64>(kRings - 8) = seen;
}
