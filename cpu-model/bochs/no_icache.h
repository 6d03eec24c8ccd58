// Stands in for Bochs's icache.h. Our code cache sees every write to code, so Bochs's requests to
// flush its own have nothing to do.
#pragma once

#include <cstdint>

struct bxICacheEntry_c;

struct bxICache_c {
  static void flushICacheEntries() {}
};

inline void flushICaches() {}

// Named only on paths behind Bochs's TLB and vmcshostptr, which stay empty.
struct bxPageWriteStampTable {
  static void decWriteStamp(std::uint64_t /*address*/, unsigned /*size*/ = 0) {}
};
inline constexpr bxPageWriteStampTable pageWriteStampTable;
