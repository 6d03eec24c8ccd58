#include "policies/ghost/mappings.h"

#include <algorithm>
#include <utility>

namespace policies::ghost {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

Regions::Traits traits_for(const Space& space, bool is_shared, bool is_anonymous) {
  if (!space.is_wholly_ghost || is_shared) return 0;
  return Regions::kGhost | (is_anonymous ? Regions::kZeroed : 0);
}

Regions::Traits inheritance_in(std::uint64_t flags) {
  return ((flags & Effect::kWipedOnFork) != 0 ? Regions::kWipedOnFork : 0) |
         ((flags & Effect::kLeftOnFork) != 0 ? Regions::kLeftOnFork : 0);
}

void change_inheritance(Space& space, const Effect& effect) {
  for (const auto& [range, traits] : space.regions.within(effect.range)) {
    Regions::Traits changed = inheritance_in(effect.flags);
    if (effect.has(Effect::kAnonymous) && (traits & Regions::kZeroed) == 0) {
      changed &= ~Regions::kWipedOnFork;
    }
    space.regions.set(range, (traits & ~changed) | (inheritance_in(effect.value) & changed));
  }
}

bool are_user_pages(sva::VirtualRange range) {
  return range.first.page_offset() == 0 && kUserHalf.contains(range);
}

}  // namespace

void Mappings::note_image(Process& process) {
  Space& space = process.space;
  const auto segments =
      process.image.take_segments([&](sva::Virtual first, std::span<std::byte> data) {
        return memory_.peek(space, first, data);
      });
  for (const auto& [range, traits, flags] : segments) {
    if (range.size != 0 &&
        (range.contains(space.public_bytes.first) || space.public_bytes.contains(range.first))) {
      static_cast<void>(memory_.stop(space, {.rule = "iago",
                                             .address = range.first,
                                             .detail = "the program lies among its arguments"}));
    }
    space.regions.set(range, traits);
    memory_.companion().on_segment(space, range, flags);
  }
}

void Mappings::begin(Process& process, Call& call) {
  Space& space = process.space;
  const Effect& effect = call.effect;
  if (effect.kind == kUnmap) {
    if (space.code) memory_.heed(space, effect.range.first, space.code->unmapped(effect.range));
    memory_.unmap(space, effect.range);
  } else if (effect.kind == kDiscard) {
    Memory::give_up(space, effect.range);
  } else if (effect.kind == kInherit) {
    change_inheritance(space, effect);
  } else if (effect.kind == kRemap) {
    begin_remap(space, call);
  }
}

void Mappings::begin_remap(Space& space, Call& call) {
  const Effect& effect = call.effect;

  call.moving = {.first = effect.range.first, .size = std::min(effect.range.size, effect.value)};
  memory_.unmap(space, between(end_of(call.moving), end_of(effect.range)));
  if (!effect.has(Effect::kMayMove)) return;
  // Until the result is known, they wait at addresses that no processor can form.
  constexpr std::uint64_t kPlaces = 1 << 14;
  const sva::Virtual aside = call.moving.first + ((1 + (remaps_++ % kPlaces)) * kUserHalf.size);
  memory_.move(space, call.moving, aside);
  call.moving.first = aside;
}

void Mappings::abandon(Process& process, Call& call) {
  Space& space = process.space;
  if (call.effect.kind == kDiscard)
    memory_.settle_given_up(space, call.effect.range, /*are_discarded=*/false);
  const sva::VirtualRange moving = std::exchange(call.moving, {});
  const sva::VirtualRange home = {.first = call.effect.range.first, .size = moving.size};
  if (moving.size == 0 || moving == home) return;
  if (Memory::is_in_use(space, home)) {
    static_cast<void>(
        memory_.stop(space, {.rule = "iago",
                             .address = home.first,
                             .detail = "mremap failed, but its memory was given to another call"}));
  }
  memory_.move(space, moving, home.first);
}

std::optional<std::uint64_t> Mappings::end(Process& process, Call& call, std::uint64_t result,
                                           const std::string& name) {
  const Effect& effect = call.effect;
  const sva::Virtual first(result);
  if (effect.kind == kBreak) {
    const sva::Virtual end = end_break(process, effect.address, first);
    const bool is_success = effect.has(Effect::kNeverFails) || end == effect.address ||
                            effect.address == sva::Virtual();
    return is_success ? std::optional(end.value()) : std::nullopt;
  }
  if (effect.kind == kRemap) return end_remap(process, call, first, name);
  if (effect.kind == kDiscard) {
    memory_.settle_given_up(process.space, effect.range, /*are_discarded=*/true);
    return result;
  }
  const sva::VirtualRange given = {.first = first, .size = effect.range.size};
  if (effect.has(Effect::kReplaces) && given == effect.range) memory_.unmap(process.space, given);
  if (refuses(process.space, given, !effect.has(Effect::kFixed) || first == effect.range.first,
              name)) {
    return std::nullopt;
  }
  process.space.regions.set(given, traits_for(process.space, effect.has(Effect::kShared),
                                              effect.has(Effect::kAnonymous)));
  if (!effect.has(Effect::kFixed)) note_given(process.space, given);
  if (auto& code = process.space.code; code && !effect.has(Effect::kAnonymous)) {
    memory_.heed(process.space, first,
                 code->file_mapped(given, effect.value, effect.has(Effect::kExecutable)));
  }
  return result;
}

std::optional<std::uint64_t> Mappings::end_remap(Process& process, Call& call, sva::Virtual result,
                                                 const std::string& name) {
  Space& space = process.space;
  const Effect& effect = call.effect;
  const sva::VirtualRange whole = {.first = result, .size = effect.value};
  const sva::VirtualRange added = between(result + call.moving.size, end_of(whole));
  const bool stays = !effect.has(Effect::kMayMove);
  const bool is_as_asked = stays ? result == effect.range.first
                                 : !effect.has(Effect::kFixed) || result == effect.address;
  if (is_as_asked && effect.has(Effect::kFixed)) memory_.unmap(space, whole);
  if (refuses(space, stays ? added : whole, is_as_asked, name)) {
    abandon(process, call);
    return std::nullopt;
  }
  note_given(space, stays ? added : whole);
  const sva::VirtualRange moving = std::exchange(call.moving, {});
  // With no size, the call maps shared memory a second time.
  const Regions::Traits traits = moving.size != 0 ? space.traits_at(end_of(moving) - 1) : 0;
  if (are_user_pages({.first = result, .size = moving.size})) {
    memory_.move(space, moving, result);
  } else {
    memory_.unmap(space, moving);  // only an audit comes here
  }
  space.regions.extend(added, traits);
  if (effect.has(Effect::kKeepsOld)) space.regions.set(effect.range, traits);
  return result.value();
}

// The kernel refuses by returning the end as it was.
sva::Virtual Mappings::end_break(Process& process, sva::Virtual asked, sva::Virtual result) {
  Space& space = process.space;
  if (!process.heap) {
    if (refuses(space, {.first = result.page(), .size = sva::kPageSize}, true, "brk")) return {};
    process.heap = {.first = result};
    return result;
  }
  const sva::Virtual before = end_of(*process.heap);
  if (result == before) return result;
  const sva::VirtualRange added = between(round_up(before), round_up(result));
  if (refuses(space, added, result == asked, "brk")) return before;
  note_given(space, added);
  if (process.heap->contains(result))
    memory_.unmap(space, between(round_up(result), round_up(before)));
  space.regions.extend(added, traits_for(space, /*is_shared=*/false, /*is_anonymous=*/true));
  process.heap = between(std::min(process.heap->first, result), result);
  return result;
}

void Mappings::note_given(Space& space, sva::VirtualRange given) {
  if (space.code) memory_.heed(space, given.first, space.code->given(given));
}

bool Mappings::refuses(const Space& space, sva::VirtualRange given, bool is_as_asked,
                       const std::string& name) {
  const bool is_possible = is_as_asked && are_user_pages(given);
  if (is_possible && !Memory::is_in_use(space, given)) return false;
  return !context_
              .report(
                  {.rule = "iago",
                   .address = given.first,
                   .detail = name + (is_possible ? " returned memory that the program already has"
                                                 : " returned an address that it cannot have")})
              .allows();
}

}  // namespace policies::ghost
