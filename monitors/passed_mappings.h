// The mappings that a policy reported and that were not denied. How often a processor shows one
// again depends on the engine, so it is judged once, and passes from then on.
#pragma once

#include <array>
#include <cstdint>
#include <set>

#include "sva/policy.h"

namespace monitors {

class PassedMappings {
 public:
  // A use, with the rule that it broke.
  struct Key {
    sva::Virtual page;
    sva::Physical frame;
    std::array<char, 31> rule = {};
    std::uint8_t by_user = 0;

    auto operator<=>(const Key&) const = default;
  };

  static Key key_of(const sva::MappingUse& use, const sva::Violation& violation);

  bool contains(const Key& key) const { return keys_.contains(key); }
  void add(const Key& key);
  void clear() { keys_.clear(); }
  void visit(sva::StateVisitor& visitor);

 private:
  std::set<Key> keys_;
};

}  // namespace monitors
