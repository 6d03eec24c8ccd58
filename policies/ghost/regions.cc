#include "policies/ghost/regions.h"

#include <algorithm>

namespace policies::ghost {

std::optional<Regions::Traits> Regions::at(sva::Virtual address) const {
  const auto next = by_end_.upper_bound(address);
  return next != by_end_.end() && next->second.range.contains(address)
             ? std::optional(next->second.traits)
             : std::nullopt;
}

std::optional<sva::VirtualRange> Regions::range_at(sva::Virtual address) const {
  return at(address) ? std::optional(by_end_.upper_bound(address)->second.range) : std::nullopt;
}

std::vector<Regions::Region> Regions::within(sva::VirtualRange range) const {
  std::vector<Region> parts;
  for (auto next = by_end_.upper_bound(range.first);
       range.size != 0 && next != by_end_.end() && next->second.range.first < end_of(range);
       ++next) {
    const auto& [end, region] = *next;
    parts.push_back(
        {.range = between(std::max(region.range.first, range.first), std::min(end, end_of(range))),
         .traits = region.traits});
  }
  return parts;
}

void Regions::set(sva::VirtualRange range, Traits traits) {
  if (range.size == 0) return;
  erase(range);
  by_end_[end_of(range)] = {.range = range, .traits = traits};
}

void Regions::extend(sva::VirtualRange range, Traits traits) {
  if (range.size == 0) return;
  if (const auto before = by_end_.find(range.first);
      before != by_end_.end() && before->second.traits == traits) {
    range = between(before->second.range.first, end_of(range));
  }
  set(range, traits);
}

void Regions::erase(sva::VirtualRange range) {
  for (const Region& part : within(range)) {
    const Region whole = by_end_.extract(by_end_.upper_bound(part.range.first)).mapped();
    for (const sva::VirtualRange rest : {between(whole.range.first, part.range.first),
                                         between(end_of(part.range), end_of(whole.range))}) {
      if (rest.size != 0) by_end_[end_of(rest)] = {.range = rest, .traits = whole.traits};
    }
  }
}

}  // namespace policies::ghost
