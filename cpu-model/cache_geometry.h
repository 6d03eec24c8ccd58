// The shape of the modelled last-level cache.
#pragma once

#include <bit>
#include <cstdint>

namespace cpu {

// By default that of the Core i7-6700.
struct CacheGeometry {
  static constexpr unsigned kLineSize = 64;
  // Each part of a partitioned cache needs two ways.
  static constexpr std::uint64_t kFewestWays = 8;
  static constexpr std::uint64_t kMostWays = 64;
  static constexpr std::uint64_t kFewestSets = 64;
  static constexpr std::uint64_t kLargest = 256 << 20;

  std::uint64_t bytes = 8 << 20;
  std::uint64_t ways = 16;

  constexpr std::uint64_t sets() const { return bytes / kLineSize / ways; }
  constexpr bool is_possible() const {
    return ways >= kFewestWays && ways <= kMostWays && bytes <= kLargest &&
           bytes % (kLineSize * ways) == 0 && sets() >= kFewestSets && std::has_single_bit(sets());
  }
};

}  // namespace cpu
