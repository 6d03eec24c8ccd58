#include "monitors/passed_mappings.h"

#include <cstddef>
#include <vector>

namespace monitors {
namespace {

// An audited guest could otherwise fill the host's memory. Beyond this, it starts afresh, and
// how often a use is counted may depend on the engine.
constexpr std::size_t kMostKeys = 1U << 16;

}  // namespace

auto PassedMappings::key_of(const sva::MappingUse& use, const sva::Violation& violation) -> Key {
  Key key = {
      .page = use.page, .frame = use.frame, .by_user = static_cast<std::uint8_t>(use.by_user)};
  violation.rule.copy(key.rule.data(), key.rule.size());
  return key;
}

void PassedMappings::add(const Key& key) {
  if (keys_.size() >= kMostKeys) {
    clear();
  }
  keys_.insert(key);
}

void PassedMappings::visit(sva::StateVisitor& visitor) {
  std::vector<Key> keys(keys_.begin(), keys_.end());
  visitor.field("passed mappings", keys);
  keys_ = {keys.begin(), keys.end()};
}

}  // namespace monitors
