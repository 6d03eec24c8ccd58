// Accesses of every size and alignment to any port and to each device's memory, the local APIC's
// too. It spares only the ports that end the run.
#include "tests/bare-metal/library/report.h"
#include "tests/emulator/guest/virtio.h"
#include "tests/fuzz/storms/random_code.h"

namespace {

template <typename T>
u64 access(u64 address) {
  if (any() % 2 == 0) at<T>(address) = any_value();
  return at<T>(address);
}

u64 access_memory() {
  u64 (*const sizes[])(u64) = {access<u8>, access<u16>, access<u32>, access<u32>, access<u64>};
  return any_of(sizes)(any_device_address());
}

u64 access_port() {
  const u16 port = any_port();
  const auto reaches = [port](u16 other) { return u16(other - port) < 4; };
  const u64 size =
      reaches(0x64) || reaches(0x92) || reaches(0x605) || reaches(0xcf9) ? 0 : any() % 4;
  if (size == 1) out8(port, any_value());
  if (size == 2) out16(port, any_value());
  if (size == 3) out32(port, any_value());
  return any() % 2 == 0 ? in8(port) : in32(port);
}

}  // namespace

void test_main() {
  constexpr u64 kNonMaskable = 2;
  set_handler(kNonMaskable, [](Frame&) {});
  u64 seen = 0;
  for (int round = 0; round < 10'000; ++round) {
    if (round % 64 == 0) out32(0xcf8, 0x80000000 | any() % 8 << 11 | any() % 0x60);
    const u64 value = any() % 2 == 0 ? access_memory() : access_port();
    seen = seen * 31 + value;
    at(kTally) = at(kTally) + (u8(value) != 0xff ? 1 : 0);  // which is what no device answers
  }
  at(kTally + 8) = seen;
}
