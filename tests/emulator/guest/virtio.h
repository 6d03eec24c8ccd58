// The least of a virtio driver: one buffer at a time on a queue, polled.
#pragma once

#include "tests/bare-metal/library/x86.h"

inline void out32(u16 port, u32 value) {
  asm volatile("out dx, eax" : : "a"(value), "d"(port) : "memory");
}

// Turns the first such card on and gives its ports, or 0.
inline u16 find_card(u16 device) {
  for (u32 slot = 0x80000000; slot < 0x80010000; slot += 0x800) {
    out32(0xcf8, slot);
    if (in32(0xcfc) == (u32{device} << 16 | 0x1af4)) {
      out32(0xcf8, slot + 0x04);
      out32(0xcfc, 5);
      out32(0xcf8, slot + 0x10);
      return in32(0xcfc) & 0xfffc;
    }
  }
  return 0;
}

class Queue {
 public:
  // Takes four pages at `base`, of which the last is the buffer.
  Queue(u16 ports, u16 index, u64 base) : ports_(ports), index_(index), base_(base) {
    out16(ports + 14, index);
    out32(ports + 8, base >> 12);
  }

  u64 buffer() const { return base_ + 0x3000; }
  void offer(u32 size, bool writable) {
    at<u64>(base_) = buffer();
    at<u64>(base_ + 8) = size | u64{writable ? 2U : 0U} << 32;
    at<u16>(base_ + 0x1002) = ++offered_;
    out16(ports_ + 16, index_);
  }
  void wait() const {
    while (at<u16>(base_ + 0x2002) != offered_) pause();
  }

 private:
  u16 ports_;
  u16 index_;
  u64 base_;
  u16 offered_ = 0;
};
