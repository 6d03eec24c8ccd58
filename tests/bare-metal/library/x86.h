// The privileged instructions and architectural constants that the test kernels use.
#pragma once

#include <stdint.h>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

namespace flag {
inline constexpr u64 kCarry = 1, kAlwaysSet = 1 << 1, kParity = 1 << 2, kAdjust = 1 << 4,
                     kZero = 1 << 6, kSign = 1 << 7, kTrap = 1 << 8, kInterrupts = 1 << 9,
                     kDirection = 1 << 10, kOverflow = 1 << 11, kResume = 1 << 16,
                     kAlignmentCheck = 1 << 18;
inline constexpr u64 kArithmetic = kCarry | kParity | kAdjust | kZero | kSign | kOverflow;
}  // namespace flag

inline constexpr u64 kDivideError = 0, kDebug = 1, kInvalidOpcode = 6, kNoMathUnit = 7,
                     kGeneralProtection = 13, kPageFault = 14, kAlignmentFault = 17;

// A page fault's error code.
namespace fault {
inline constexpr u64 kPresent = 1, kWrite = 2, kUser = 4, kFetch = 16;
}

inline constexpr u64 kCr0TaskSwitched = 1 << 3, kCr0WriteProtect = 1 << 16,
                     kCr0AlignmentMask = 1 << 18;
inline constexpr u64 kCr4GlobalPages = 1 << 7, kCr4Vmx = 1 << 13, kCr4Pcid = 1 << 17,
                     kCr4Xsave = 1 << 18, kCr4Smep = 1 << 20, kCr4Smap = 1 << 21;

#define SYSTEM_REGISTER(name)                                    \
  inline u64 read_##name() {                                     \
    u64 value;                                                   \
    asm volatile("mov %0, " #name : "=r"(value));                \
    return value;                                                \
  }                                                              \
  inline void write_##name(u64 value) {                          \
    asm volatile("mov " #name ", %0" : : "r"(value) : "memory"); \
  }
SYSTEM_REGISTER(cr0)
SYSTEM_REGISTER(cr2)
SYSTEM_REGISTER(cr3)
SYSTEM_REGISTER(cr4)
SYSTEM_REGISTER(dr0)
SYSTEM_REGISTER(dr6)
SYSTEM_REGISTER(dr7)
#undef SYSTEM_REGISTER

inline u64 read_msr(u32 index) {
  u32 low, high;
  asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(index));
  return u64{high} << 32 | low;
}

inline void write_msr(u32 index, u64 value) {
  asm volatile("wrmsr" : : "c"(index), "a"(u32(value)), "d"(u32(value >> 32)) : "memory");
}

struct CpuidLeaf {
  u32 eax, ebx, ecx, edx;
};

inline CpuidLeaf cpuid(u32 number, u32 subleaf = 0) {
  CpuidLeaf leaf;
  asm volatile("cpuid"
               : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx)
               : "a"(number), "c"(subleaf));
  return leaf;
}

inline u8 in8(u16 port) {
  u8 value;
  asm volatile("in al, dx" : "=a"(value) : "d"(port));
  return value;
}

inline u32 in32(u16 port) {
  u32 value;
  asm volatile("in eax, dx" : "=a"(value) : "d"(port));
  return value;
}

inline void out8(u16 port, u8 value) {
  asm volatile("out dx, al" : : "a"(value), "d"(port));
}
inline void out16(u16 port, u16 value) {
  asm volatile("out dx, ax" : : "a"(value), "d"(port));
}
inline void invlpg(u64 address) {
  asm volatile("invlpg [%0]" : : "r"(address) : "memory");
}
inline void pause() {
  asm volatile("pause" : : : "memory");
}

template <typename T = u64>
volatile T& at(u64 address) {
  return *reinterpret_cast<volatile T*>(address);
}

inline u64 address_of(const volatile void* object) {
  return reinterpret_cast<u64>(object);
}

struct [[gnu::packed]] TablePointer {
  u16 limit;
  u64 base;
};
