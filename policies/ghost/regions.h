// What a program has asked to have mapped, by its own calls and not by the kernel's word.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "policies/ghost/state.h"
#include "sva/policy.h"

namespace policies::ghost {

constexpr sva::Virtual end_of(sva::VirtualRange range) {
  return range.first + range.size;
}

constexpr sva::Virtual round_up(sva::Virtual address) {
  return (address + (sva::kPageSize - 1)).page();
}

constexpr sva::VirtualRange between(sva::Virtual first, sva::Virtual end) {
  return {.first = first, .size = end > first ? end - first : 0};
}

class Regions {
 public:
  using Traits = std::uint64_t;
  static constexpr Traits kGhost = 1U << 0;   // a page turns ghost when it is first written
  static constexpr Traits kZeroed = 1U << 1;  // and holds zeros until then
  static constexpr Traits kWipedOnFork = 1U << 2;
  static constexpr Traits kLeftOnFork = 1U << 3;

  struct Region {
    sva::VirtualRange range;
    Traits traits = 0;
  };

  std::optional<Traits> at(sva::Virtual address) const;
  // The parts of regions that lie in the range, in order.
  std::vector<Region> within(sva::VirtualRange range) const;
  std::vector<Region> all() const { return within({.first = {}, .size = ~std::uint64_t{0}}); }

  void set(sva::VirtualRange range, Traits traits);
  void erase(sva::VirtualRange range);

  void visit(sva::StateVisitor& visitor) { visit_map(visitor, "regions", by_end_); }

 private:
  std::map<sva::Virtual, Region> by_end_;
};

}  // namespace policies::ghost
