#include "policies/ghost/side-channel/cover.h"

#include <algorithm>

namespace policies::side_channel {
namespace {

using Effect = sva::CallEffect;
using ghost::between;
using ghost::end_of;
using ghost::Regions;
using ghost::round_up;

constexpr Regions::Traits kReadable = 1U << 0;
constexpr Regions::Traits kWritable = 1U << 1;
constexpr Regions::Traits kExecutable = 1U << 2;
constexpr Regions::Traits kExcused = 1U << 3;

Regions::Traits traits_of(sva::PageRights rights) {
  return (rights.is_readable ? kReadable : 0) | (rights.is_writable ? kWritable : 0) |
         (rights.is_executable ? kExecutable : 0);
}

sva::PageRights rights_in(Regions::Traits traits) {
  return {.is_readable = (traits & (kReadable | kWritable)) != 0,
          .is_writable = (traits & kWritable) != 0,
          .is_executable = (traits & kExecutable) != 0};
}

// The kernel may take these away at any time until the call returns. What a call unmaps or moves
// has left ghost's regions already.
sva::VirtualRange pages_at_stake(const ghost::Process& process, const ghost::Waiting& waiting,
                                 const sva::PagingCalls& calls) {
  if (!waiting.call) return {};
  const Effect& effect = waiting.call->effect;
  if (effect.kind == Effect::Kind::kMap) {
    return effect.has(Effect::kReplaces) ? effect.range : sva::VirtualRange();
  }
  if (effect.kind == Effect::Kind::kRemap && effect.has(Effect::kFixed)) {
    return {.first = effect.address, .size = effect.value};
  }
  if (effect.kind == Effect::Kind::kBreak && process.heap &&
      process.heap->contains(effect.address)) {
    return between(round_up(effect.address), round_up(end_of(*process.heap)));
  }
  const auto change = calls.rights_in(waiting.registers.general);
  return change ? change->pages : sva::VirtualRange();
}

void erase_pages_at_stake(Regions& regions, const ghost::Process& process,
                          const sva::PagingCalls& calls) {
  for (const auto& [name, thread] : process.threads) {
    if (thread.waiting) regions.erase(pages_at_stake(process, *thread.waiting, calls));
    for (const ghost::Waiting& interrupted : thread.interrupted) {
      regions.erase(pages_at_stake(process, interrupted, calls));
    }
  }
}

}  // namespace

std::vector<Cover::Part> Cover::within(sva::VirtualRange range, const ghost::Process& process,
                                       const sva::PagingCalls& calls) const {
  Regions usable;
  for (const auto& [pages, traits] : rights_.within(range)) {
    if ((traits & (kReadable | kWritable)) != 0 && sva::kUserHalf.contains(pages)) {
      usable.set(pages, traits);
    }
  }
  if (usable.count() != 0) erase_pages_at_stake(usable, process, calls);
  std::vector<Part> parts;
  for (const auto& [pages, traits] : usable.within(range)) {
    for (const auto& [part, kind] : process.space.regions.within(pages)) {
      if ((kind & Regions::kGhost) == 0) continue;
      parts.push_back({.pages = part,
                       .rights = rights_in(traits),
                       .is_anonymous = (kind & Regions::kZeroed) != 0,
                       .may_be_absent = (traits & kExcused) != 0});
    }
  }
  return parts;
}

void Cover::set(sva::VirtualRange pages, sva::PageRights rights) {
  rights_.extend(pages, traits_of(rights));
}

void Cover::fill(sva::VirtualRange pages, sva::PageRights rights) {
  sva::Virtual next = pages.first;
  for (const auto& [known, traits] : rights_.within(pages)) {
    set(between(next, known.first), rights);
    next = end_of(known);
  }
  set(between(next, end_of(pages)), rights);
}

void Cover::move(sva::VirtualRange pages, sva::Virtual to) {
  for (const auto& [part, traits] : rights_.within(pages)) {
    rights_.set({.first = to + (part.first - pages.first), .size = part.size}, traits & ~kExcused);
  }
}

void Cover::excuse(sva::VirtualRange pages) {
  for (const auto& [part, traits] : rights_.within(pages)) rights_.extend(part, traits | kExcused);
}

// The pages that were kept have been moved, and the others take after the last of them.
void Cover::note_remap(const Effect& effect, sva::Virtual result) {
  const std::uint64_t kept = std::min(effect.range.size, effect.value);
  const auto traits = kept != 0 ? rights_.at(result + (kept - 1)) : std::nullopt;
  if (!traits) return;
  rights_.extend(between(result + kept, result + effect.value), *traits & ~kExcused);
  if (effect.has(Effect::kKeepsOld)) rights_.set(effect.range, *traits);
}

std::vector<sva::VirtualRange> Cover::note_result(const ghost::Process& process,
                                                  const ghost::Waiting& waiting,
                                                  const sva::CallResult& result,
                                                  const sva::PagingCalls& calls) {
  const Effect& effect = waiting.call.value().effect;
  const auto change = calls.rights_in(waiting.registers.general);
  const sva::VirtualRange at_stake = pages_at_stake(process, waiting, calls);
  const sva::Virtual given(result.value);
  if (effect.kind == Effect::Kind::kBreak && process.heap) {
    const sva::VirtualRange heap =
        between(round_up(process.heap->first), round_up(end_of(*process.heap)));
    const std::vector<Regions::Region> known = rights_.within(heap);
    fill(heap, {.is_readable = true, .is_writable = true});
    return {at_stake,
            between(known.empty() ? heap.first : end_of(known.back().range), end_of(heap))};
  }
  if (result.is_error) {
    excuse(at_stake);  // it may have been done in part
  } else if (effect.kind == Effect::Kind::kRemap) {
    note_remap(effect, given);
    return {effect.range, {.first = given, .size = effect.value}};
  } else if (change) {
    const sva::VirtualRange pages =
        effect.kind == Effect::Kind::kMap
            ? sva::VirtualRange{.first = given, .size = effect.range.size}
            : change->pages;
    set(pages, change->rights);
    return {pages};
  }
  return {at_stake, effect.kind == Effect::Kind::kDiscard ? effect.range : sva::VirtualRange()};
}

// Another thread's call may or may not have taken effect in the copy.
Cover Cover::for_child_of(const ghost::Process& process, const sva::PagingCalls& calls) const {
  Cover child = *this;
  erase_pages_at_stake(child.rights_, process, calls);
  return child;
}

}  // namespace policies::side_channel
