// What a program has asked to have mapped, by its own calls and not by the kernel's word.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "sva/policy.h"
#include "sva/state.h"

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

// The entries of a map by address that lie in the range.
template <typename Map>
auto entries_in(Map& map, sva::VirtualRange range) {
  struct Entries {
    decltype(map.begin()) first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
  };
  return Entries{map.lower_bound(range.first),
                 end_of(range) < range.first ? map.end() : map.lower_bound(end_of(range))};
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

  // Of the whole region, as it was mapped.
  std::optional<sva::VirtualRange> range_at(sva::Virtual address) const;
  std::size_t count() const { return by_end_.size(); }

  void set(sva::VirtualRange range, Traits traits);
  // The same, but it joins a region that ends there and is like it.
  void extend(sva::VirtualRange range, Traits traits);
  void erase(sva::VirtualRange range);

  void visit(sva::StateVisitor& visitor) { visit_map(visitor, "regions", by_end_); }

 private:
  std::map<sva::Virtual, Region> by_end_;
};

}  // namespace policies::ghost
