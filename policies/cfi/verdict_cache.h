// Remembers what has been found valid, so that compiled code need not ask again. It is not state:
// whatever it forgets is looked up, with the same answer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "sva/policy.h"

namespace policies {

struct Edge {
  sva::Virtual from;
  sva::Virtual target = {};

  bool operator==(const Edge&) const = default;
};

constexpr std::uint64_t hash_of(sva::Virtual address) {
  return address.value();
}

constexpr std::uint64_t hash_of(const Edge& edge) {
  return edge.from.value() ^ (edge.target.value() << 1);
}

// Two ways for each set. An empty way holds a key that belongs in another set, so that even a null
// pointer misses.
template <typename Key>
class VerdictCache {
 public:
  VerdictCache() { clear(); }

  bool contains(const Key& key) const {
    const Set& set = sets_[index_of(key)];
    return set[0] == key || set[1] == key;
  }

  void add(const Key& key) {
    Set& set = sets_[index_of(key)];
    set = {key, set[0]};
  }

  void clear() {
    constexpr Key kElsewhere{sva::Virtual(1)};
    static_assert(index_of(kElsewhere) != index_of(Key{}));
    sets_.fill({});
    sets_[index_of(Key{})].fill(kElsewhere);
  }

 private:
  static constexpr unsigned kIndexBits = 14;
  using Set = std::array<Key, 2>;

  static constexpr std::size_t index_of(const Key& key) {
    constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
    return (hash_of(key) * kGoldenRatio) >> (64 - kIndexBits);
  }

  std::array<Set, std::size_t{1} << kIndexBits> sets_;
};

}  // namespace policies
