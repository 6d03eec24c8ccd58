// The accesses that the cache model has still to hear of. Instructions only append to it, which is
// three host instructions in compiled code, and the model catches up before anyone can ask it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cpu {

struct CacheTrace {
  // The host's address of the first byte, and above it the size less one. Zero is no access.
  using Entry = std::uint64_t;
  static constexpr unsigned kSizeShift = 56;
  static constexpr unsigned kLongestAccess = 256;
  // Compiled code does not look for the end. There is room for this many entries in each step of
  // a dispatch of this length.
  static constexpr std::uint64_t kMostInStep = 4;
  static constexpr std::uint64_t kLongestDispatch = 1 << 15;

  [[gnu::always_inline]] static Entry entry(const std::byte* host, std::uint64_t size) {
    return reinterpret_cast<std::uintptr_t>(host) | ((size - 1) << kSizeShift);
  }

  [[gnu::always_inline]] void append(Entry access) {
    *next++ = access;
    if (next >= full) [[unlikely]] {
      catch_up();
    }
  }
  virtual void catch_up() = 0;

  Entry* next = nullptr;
  Entry* full = nullptr;

 protected:
  ~CacheTrace() = default;
};

}  // namespace cpu
