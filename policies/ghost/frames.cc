#include "policies/ghost/frames.h"

#include <algorithm>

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

const Frames::Frame* Frames::find(sva::Physical frame) const {
  const auto found = frames_.find(frame.value());
  return found == frames_.end() ? nullptr : &found->second;
}

bool Frames::holds(sva::Physical frame, Holder holder) const {
  const Frame* found = find(frame);
  return found != nullptr && std::ranges::count(found->holders, holder) != 0;
}

void Frames::adopt(sva::Physical frame, Holder holder) {
  checks_.erase(frame);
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
  frames_[frame.value()].unchanged_since = seal;
  return true;
}

void Frames::share(sva::Physical frame, Holder holder) {
  frames_[frame.value()].holders.push_back(holder);
  page_of(holder).frame = frame;
}

void Frames::note_write(sva::Physical frame, Holder writer) {
  Frame& known = frames_.at(frame.value());
  // A child that is still being made follows its parent. The others keep what they had.
  const auto stays = [&](Holder holder) { return holder == writer || !holder.space->root; };
  if (!std::ranges::all_of(known.holders, stays)) {
    PageBytes bytes = copy_of(frame);
    const Seal seal = seal_copy(bytes, known);
    for (const Holder holder : known.holders) {
      if (!stays(holder)) page_of(holder) = {.seal = seal};
    }
    std::erase_if(known.holders, [&](Holder holder) { return !stays(holder); });
    programs_.recheck(frame);
  }
  known.unchanged_since.reset();
}

void Frames::seal(sva::Physical frame) {
  const Frame& known = frames_.at(frame.value());
  PageBytes bytes = copy_of(frame);
  const Seal seal = seal_copy(bytes, known);
  for (const Holder holder : known.holders) {
    Page& page = page_of(holder);
    page.frame = Page::kSealed;
    page.seal = seal;
    page.flags &= ~Page::kMayBeOnItsWay;
  }
  vacate(frame, bytes);
  programs_.recheck(frame);
}

void Frames::release(sva::Physical frame, Holder holder) {
  Frame& known = frames_.at(frame.value());
  std::erase(known.holders, holder);
  if (!known.holders.empty()) return;
  PageBytes bytes = {};
  // A relative may still expect to find that version here.
  if (known.unchanged_since) {
    bytes = copy_of(frame);
    sealer_.reseal(bytes, *known.unchanged_since);
  }
  vacate(frame, bytes);
}

void Frames::rename(sva::Physical frame, Holder from, sva::Virtual to) {
  std::ranges::replace(frames_.at(frame.value()).holders, from, Holder{from.space, to});
}

std::uint64_t Frames::note_check(sva::Physical frame) {
  const auto [check, is_new] = checks_.try_emplace(frame, checks_made_ + 1);
  if (is_new) {
    ++checks_made_;
    programs_.guard(frame, Watch::kWrites);
  }
  return check->second;
}

bool Frames::is_as_checked(const PlainPage& page) const {
  const auto check = checks_.find(page.frame);
  return check != checks_.end() && check->second == page.check;
}

void Frames::forget_check(sva::Physical frame) {
  if (checks_.erase(frame) == 0) return;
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
  for (const auto& [address, frame] : frames_) {
    Saved& entry = saved[sva::Physical(address)];
    entry.unchanged_since = frame.unchanged_since;
    for (const auto& [space, page] : frame.holders) {
      entry.holders.push_back({static_cast<std::uint64_t>(space->owner), page});
    }
  }
  visit_map(visitor, "frames", saved);
  visit_map(visitor, "checks", checks_);
  visitor.field("checks made", checks_made_);
  if (!visitor.loading()) return;

  programs_.drop_guards();
  for (const auto& [frame, check] : checks_) programs_.guard(frame, Watch::kWrites);
  for (const auto& [address, entry] : saved) {
    Frame& frame = frames_[address.value()];
    frame.unchanged_since = entry.unchanged_since;
    for (const auto& [owner, page] : entry.holders) {
      frame.holders.push_back({&space_of(static_cast<sva::Owner>(owner)), page});
    }
    programs_.guard(address, Watch::kEverything);
  }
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
  frames_.erase(frame.value());
}

}  // namespace policies::ghost
