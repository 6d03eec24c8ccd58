// The system calls of x86-64 Linux whose use of memory is known.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "monitors/linux-guest/calls/call.h"

namespace monitors::linux_guest::calls {

// How one argument names memory.
struct Pointer {
  enum class Shape : std::uint8_t {
    kNone,
    kFixed,    // `size` bytes
    kCounted,  // argument `other` counts elements of `size` bytes
    kBounded,  // the same, and the result counts those that were used
    kText,
    kVector,  // argument `other` counts iovecs, and the result counts bytes
    kSized,   // argument `other` points to the size
  };

  Shape shape = Shape::kNone;
  std::uint8_t index = 0;
  std::uint8_t other = 0;
  std::uint16_t size = 0;
  Direction direction = kIn;
};

struct Row {
  std::uint32_t number = 0;
  std::string_view name;
  unsigned argument_count = 0;
  std::array<Pointer, 5> pointers = {};
  void (*rest)(Call&) = nullptr;  // runs after them
};

// Null if there is none.
const Row* row_for(std::uint32_t number);

}  // namespace monitors::linux_guest::calls
