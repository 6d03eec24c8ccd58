// The notation in which an adapter lists the system calls whose use of memory is known.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "monitors/programs/call.h"

namespace monitors::calls {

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

// Of rows in rising order. Null if there is none.
template <const auto& kRows>
const Row* row_in(std::uint32_t number) {
  static constexpr auto kByNumber = [] {
    std::array<const Row*, kRows.back().number + 1> rows = {};
    for (const Row& row : kRows) rows.at(row.number) = &row;
    return rows;
  }();
  return number < kByNumber.size() ? kByNumber[number] : nullptr;
}

// Without a row, the call shows the registers that may be arguments, and opens nothing.
void decode_by(const Row* row, Call& call);

// The kernel's name for a call that the table lacks; empty if it has none.
using Namer = std::function<std::string(std::uint32_t number)>;
std::string name_of_unknown(std::uint32_t number, const Namer& kernels_name);

namespace notation {

using enum Pointer::Shape;
using Index = std::uint8_t;
using Size = std::uint16_t;

constexpr Pointer in(Index index, Size size) {
  return {kFixed, index, 0, size, kIn};
}
constexpr Pointer out(Index index, Size size) {
  return {kFixed, index, 0, size, kOut};
}
constexpr Pointer both(Index index, Size size) {
  return {kFixed, index, 0, size, kBoth};
}
constexpr Pointer text(Index index) {
  return {kText, index};
}
constexpr Pointer array(Index index, Index count, Size size, Direction direction) {
  return {kCounted, index, count, size, direction};
}
constexpr Pointer bounded(Index index, Index count, Size size, Direction direction) {
  return {kBounded, index, count, size, direction};
}
constexpr Pointer sent(Index index, Index count) {
  return bounded(index, count, 1, kIn);
}
constexpr Pointer filled(Index index, Index count) {
  return bounded(index, count, 1, kOut);
}
constexpr Pointer pieces(Index index, Index count, Direction direction) {
  return {kVector, index, count, 0, direction};
}
constexpr Pointer sized(Index index, Index size) {
  return {kSized, index, size, 0, kOut};
}

}  // namespace notation
}  // namespace monitors::calls
