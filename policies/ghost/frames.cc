#include "policies/ghost/frames.h"

#include <algorithm>
#include <map>
#include <optional>
#include <stdexcept>
#include <vector>

namespace policies::ghost {
namespace {

using Watch = sva::Programs::Guard;

Page& page_of(Frames::Holder holder) {
  return holder.space->pages[holder.page];
}

// The public bytes are the last on the stack.
std::uint64_t secret_size_of(Frames::Holder holder) {
  const sva::VirtualRange open = holder.space->public_bytes;
  if (open.contains(holder.page)) return 0;
  return open.size != 0 && open.first.page() == holder.page ? open.first.page_offset()
                                                            : sva::kPageSize;
}

}  // namespace

Page* Frames::page_in(sva::Physical frame, Holder holder) const {
  const Frame* found = find(frame);
  if (found == nullptr) return nullptr;
  const Holder* own = std::ranges::find(found->holders, holder);
  return own == found->holders.end() ? nullptr : own->record;
}

void Frames::adopt(sva::Physical frame, Holder holder) {
  checks_.erase(frame.value());
  holder.space->plain_pages.erase(holder.page);
  programs_.guard(frame, Watch::kEverything);
  share(frame, holder);
}

bool Frames::open(sva::Physical frame, Holder holder) {
  const Seal seal = page_of(holder).seal;
  if (const Frame* known = find(frame)) {
    if (known->unchanged_since != seal) return false;
    share(frame, holder);
    return true;
  }
  if (programs_.contents(frame).empty()) return false;
  PageBytes bytes = copy_of(frame);
  if (!sealer_.open(bytes, seal)) return false;
  adopt(frame, holder);
  programs_.write(frame, bytes);
  frames_.unchanged_since(frame) = seal;
  return true;
}

void Frames::share(sva::Physical frame, Holder holder) {
  if (holder.record == nullptr) holder.record = &page_of(holder);
  holder.record->frame = frame;
  frames_.change_holders(frame, [&](Holders& holders) { holders.push_back(holder); });
}

void Frames::note_write(sva::Physical frame, Holder writer) {
  const Frame& known = at(frame);
  // A child that is still being made follows its parent. The others keep what they had.
  const auto stays = [&](Holder holder) { return holder == writer || !holder.space->root; };
  if (!std::ranges::all_of(known.holders, stays)) {
    PageBytes bytes = copy_of(frame);
    const Seal seal = seal_copy(bytes, known);
    for (const Holder holder : known.holders) {
      if (stays(holder)) continue;
      *holder.record = {.seal = seal};
      companion().on_seal(*holder.space, holder.page);
    }
    frames_.change_holders(frame, [&](Holders& holders) { holders.erase_if(std::not_fn(stays)); });
    programs_.recheck(frame);
  }
  if (known.unchanged_since) frames_.unchanged_since(frame).reset();
}

void Frames::seal(sva::Physical frame) {
  const Frame& known = at(frame);
  PageBytes bytes = copy_of(frame);
  const Seal seal = seal_copy(bytes, known);
  for (const Holder holder : known.holders) {
    Page& page = *holder.record;
    page.frame = Page::kSealed;
    page.seal = seal;
    page.flags &= ~Page::kMayBeOnItsWay;
    if ((page.flags & Page::kRecalled) != 0) page.flags -= Page::kOneRecall;
    companion().on_seal(*holder.space, holder.page);
  }
  vacate(frame, bytes);
  programs_.recheck(frame);
}

PageBytes Frames::sealed_copy(sva::Physical frame) {
  const Frame& known = at(frame);
  PageBytes bytes = copy_of(frame);
  if (!known.unchanged_since) programs_.recheck(frame);
  frames_.unchanged_since(frame) = seal_copy(bytes, known);
  return bytes;
}

void Frames::leave(sva::Physical frame, Holder holder) {
  const Frame& known = at(frame);
  if (!known.unchanged_since || known.holders.size() == 1) return seal(frame);
  Page& page = page_of(holder);
  page.frame = Page::kSealed;
  page.seal = *known.unchanged_since;
  companion().on_seal(*holder.space, holder.page);
  drop_holder(frame, holder);
  programs_.recheck(frame);
}

void Frames::release(sva::Physical frame, Holder holder) {
  const Frame& known = at(frame);
  drop_holder(frame, holder);
  if (!known.holders.empty()) return;
  static constexpr PageBytes kZeros = {};
  if (!known.unchanged_since) return vacate(frame, kZeros);
  // A relative may still expect to find that version here.
  PageBytes bytes = copy_of(frame);
  sealer_.reseal(bytes, *known.unchanged_since);
  vacate(frame, bytes);
}

void Frames::rename(sva::Physical frame, Holder from, sva::Virtual to) {
  frames_.change_holders(frame, [&](Holders& holders) {
    for (Holder& holder : holders) {
      if (holder == from) holder.page = to;
    }
  });
}

std::uint64_t Frames::note_check(sva::Physical frame) {
  const auto [check, is_new] = checks_.try_emplace(frame.value(), checks_made_ + 1);
  if (is_new) {
    ++checks_made_;
    programs_.guard(frame, Watch::kWrites);
  }
  return check->second;
}

bool Frames::is_as_checked(const PlainPage& page) const {
  const auto check = checks_.find(page.frame.value());
  return check != checks_.end() && check->second == page.check;
}

void Frames::forget_check(sva::Physical frame) {
  if (checks_.erase(frame.value()) == 0) return;
  programs_.guard(frame, Watch::kNothing);
  programs_.recheck(frame);
}

void Frames::visit(sva::StateVisitor& visitor, const std::function<Space&(sva::Owner)>& space_of) {
  struct Saved {
    struct Name {
      std::uint64_t owner;
      sva::Virtual page;
    };
    std::vector<Name> holders;
    std::optional<Seal> unchanged_since;

    void visit(sva::StateVisitor& visitor) {
      visitor.field("holders", holders);
      visit_optional(visitor, "unchanged since", unchanged_since);
    }
  };
  if (visitor.loading()) frames_.clear();
  std::map<sva::Physical, Saved> saved;
  frames_.for_each([&](sva::Physical address, const Frame& frame) {
    Saved& entry = saved[address];
    entry.unchanged_since = frame.unchanged_since;
    for (const Holder holder : frame.holders) {
      entry.holders.push_back({static_cast<std::uint64_t>(holder.space->owner), holder.page});
    }
  });
  visit_map(visitor, "frames", saved);
  std::map<std::uint64_t, std::uint64_t> checks(checks_.begin(), checks_.end());
  visit_map(visitor, "checks", checks);
  visitor.field("checks made", checks_made_);
  if (!visitor.loading()) return;

  programs_.drop_guards();
  checks_ = {checks.begin(), checks.end()};
  for (const auto& [frame, check] : checks) programs_.guard(sva::Physical(frame), Watch::kWrites);
  for (const auto& [address, entry] : saved) {
    if (programs_.contents(address).empty()) throw std::runtime_error("a ghost frame is not RAM");
    frames_.unchanged_since(address) = entry.unchanged_since;
    for (const auto& [owner, page] : entry.holders) {
      share(address, {.space = &space_of(static_cast<sva::Owner>(owner)), .page = page});
    }
    programs_.guard(address, Watch::kEverything);
  }
}

const Frame& Frames::at(sva::Physical frame) const {
  const Frame* found = find(frame);
  if (found == nullptr) throw std::logic_error("a frame that is taken for ghost has no holder");
  return *found;
}

void Frames::drop_holder(sva::Physical frame, Holder holder) {
  frames_.change_holders(frame, [&](Holders& holders) {
    holders.erase_if([&](Holder other) { return other == holder; });
  });
}

PageBytes Frames::copy_of(sva::Physical frame) const {
  PageBytes bytes = {};
  std::ranges::copy(programs_.contents(frame), bytes.begin());
  return bytes;
}

Seal Frames::seal_copy(PageBytes& bytes, const Frame& frame) {
  if (!frame.unchanged_since) return sealer_.seal(bytes, secret_size_of(frame.holders.front()));
  sealer_.reseal(bytes, *frame.unchanged_since);
  return *frame.unchanged_since;
}

void Frames::vacate(sva::Physical frame, const PageBytes& bytes) {
  programs_.write(frame, bytes);
  programs_.guard(frame, Watch::kNothing);
  frames_.change_holders(frame, [](Holders& holders) { holders = {}; });
  frames_.unchanged_since(frame).reset();
}

}  // namespace policies::ghost
