#include "policies/ghost/memory.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace policies::ghost {
namespace {

// Beyond so many frames, rechecking them all is cheaper.
constexpr std::size_t kMostSingleRechecks = 256;
constexpr std::uint64_t kRecordsInFork = 1024;

// Calls `action(address, piece)` for the part of `data` in each page, until one gives false.
template <typename Byte, typename Action>
bool for_each_page(sva::Virtual first, std::span<Byte> data, Action action) {
  if (!kUserHalf.contains({.first = first, .size = data.size()})) return false;
  while (!data.empty()) {
    const std::size_t size = std::min(data.size(), sva::kPageSize - first.page_offset());
    if (!action(first, data.first(size))) return false;
    first = first + size;
    data = data.subspan(size);
  }
  return true;
}

bool copy_out(std::span<const std::byte> page, sva::Virtual address, std::span<std::byte> piece) {
  if (page.empty()) return false;
  std::ranges::copy(page.subspan(address.page_offset(), piece.size()), piece.begin());
  return true;
}

template <typename Map>
bool has_any(const Map& pages, sva::VirtualRange range) {
  const auto next = pages.lower_bound(range.first);
  return next != pages.end() && range.contains(next->first);
}

bool is_zeroed(std::span<const std::byte> page) {
  static constexpr PageBytes kZeros = {};
  return page.size() == kZeros.size() && std::memcmp(page.data(), kZeros.data(), page.size()) == 0;
}

}  // namespace

sva::Verdict Memory::use(Space& space, sva::PageUse& use) {
  const Frames::Holder holder = {.space = &space, .page = use.page};
  sva::Verdict verdict = sva::Verdict::allow();
  if (!use.is_fetch && use.access == sva::Access::kRead && frames_.holds(use.frame, holder)) {
    use.is_owned = true;
    return verdict;
  }
  if (use.is_fetch && space.has_trampoline_in(use.page)) {
    verdict = check_trampoline(space, use);
    if (!verdict.allows()) return verdict;
  }
  Page* resident = frames_.page_in(use.frame, holder);
  if (resident == nullptr) {
    const auto page = space.pages.find(use.page);
    verdict =
        page != space.pages.end() ? use_ghost(space, use, page->second) : use_plain(space, use);
    resident = frames_.page_in(use.frame, holder);
    if (resident == nullptr) return verdict;
  }
  use.is_owned = true;
  if (use.by_owner && use.access == sva::Access::kWrite) {
    frames_.note_write(use.frame, holder);
    if (use.is_fresh) resident->flags &= ~Page::kMayBeCopied;
  }
  return verdict;
}

sva::Verdict Memory::use_ghost(Space& space, sva::PageUse& use, Page& page) {
  const Frames::Holder holder = {.space = &space, .page = use.page};
  // The kernel may have let go of that frame, and read an unchanged page back from swap.
  const sva::Physical last_frame = page.frame;
  if (page.is_resident()) frames_.leave(last_frame, holder);
  const bool is_given_up = (page.flags & Page::kGivenUp) != 0;
  page.flags &= ~Page::kGivenUp;
  if (frames_.open(use.frame, holder)) return check_promises(space, use);
  if (is_given_up) {
    space.pages.erase(use.page);
    return use_plain(space, use);
  }

  sva::Verdict verdict = sva::Verdict::allow();
  if (last_frame == Page::kSealed) {
    verdict = stop(space, use, "seal", "the page came back changed, or is another or an older one");
  } else {
    verdict = context_.report({.rule = "mapping",
                               .address = use.page,
                               .physical = use.frame,
                               .detail = "a ghost page's address leads to another frame"});
    if (!verdict.allows() && frames_.open(last_frame, holder)) use.frame = last_frame;
  }
  if (verdict.allows()) accept(space, use);
  return verdict;
}

// The kernel keeps the time in the same page, so it is checked again after each write.
sva::Verdict Memory::check_trampoline(Space& space, const sva::PageUse& use) {
  const std::span<const std::byte> code = programs_.conventions().trampoline();
  const std::span<const std::byte> bytes = programs_.contents(use.frame);
  if (frames_.find(use.frame) != nullptr || space.pages.contains(use.page) ||
      space.trampoline.page_offset() + code.size() > bytes.size() ||
      !std::ranges::equal(bytes.subspan(space.trampoline.page_offset(), code.size()), code)) {
    return stop(space, use, "signal", "the kernel's trampoline does more than call the handler");
  }
  frames_.note_check(use.frame);
  return sva::Verdict::allow();
}

sva::Verdict Memory::check_promises(Space& space, const sva::PageUse& use) {
  bool are_kept = true;
  std::erase_if(space.promised_words, [&](const Word& word) {
    std::uint64_t value = 0;
    if (word.address.page() != use.page) return false;
    are_kept = are_kept &&
               peek(space, word.address, std::as_writable_bytes(std::span(&value, 1))) &&
               value == word.value;
    return true;
  });
  return are_kept ? sva::Verdict::allow()
                  : stop(space, use, "signal", "a signal's frame is not what the kernel wrote");
}

sva::Verdict Memory::count_records(Space& space, std::uint64_t added) {
  constexpr std::uint64_t kMostRecords = 1 << 24;
  if (record_count_() + added <= kMostRecords) {
    charged_ = 0;
    return sva::Verdict::allow();
  }
  return stop(space, {.rule = "mapping",
                      .detail = "the protected programs have more pages than can be followed"});
}

sva::Verdict Memory::use_plain(Space& space, sva::PageUse& use) {
  const bool turns_ghost =
      use.access == sva::Access::kWrite && (space.traits_at(use.page) & Regions::kGhost) != 0;
  if (!use.by_owner && !turns_ghost) return sva::Verdict::allow();

  const auto [entry, is_new] = space.plain_pages.try_emplace(use.page, use.frame);
  PlainPage& page = entry->second;
  if (const sva::Verdict room = is_new ? charge(space, 1) : sva::Verdict::allow(); !room.allows())
    return room;
  if (page.frame != use.frame) {
    programs_.recheck(page.frame);
    page = {.frame = use.frame};
  }
  sva::Verdict verdict = sva::Verdict::allow();
  if (frames_.find(use.frame) != nullptr) {
    verdict = stop(space, use, "mapping", "a ghost frame is mapped at a second address");
    if (verdict.allows()) frames_.seal(use.frame);
  } else if (turns_ghost && (programs_.contents(use.frame).empty() ||
                             context_.guest().frame_type(use.frame) != sva::FrameType::kData)) {
    verdict = stop(space, use, "mapping", "the frame for a ghost page is not ordinary memory");
  } else {
    verdict = check_plain(space, use, page);
  }
  if (verdict.allows() && turns_ghost) accept(space, use);
  return verdict;
}

sva::Verdict Memory::check_plain(Space& space, const sva::PageUse& use, PlainPage& page) {
  const bool is_first_fetch = space.code && use.is_fetch && page.was_fetched == 0;
  if (frames_.is_as_checked(page) && !is_first_fetch) return sva::Verdict::allow();
  const bool is_new_memory = (space.traits_at(use.page) & Regions::kZeroed) != 0;
  // How often a write to a page that stays plain is seen depends on the engine.
  const bool is_shared_write =
      use.access == sva::Access::kWrite && (space.traits_at(use.page) & Regions::kGhost) == 0;
  const bool is_unchecked_code = use.is_fetch && !space.has_trampoline_in(use.page);
  const bool is_verified =
      space.code && !is_shared_write && (is_unchecked_code || space.code->checks_page(use.page));
  if (!is_new_memory && !is_verified) return sva::Verdict::allow();
  if (use.access == sva::Access::kRead) page.check = frames_.note_check(use.frame);
  if (is_first_fetch) page.was_fetched = 1;
  const std::span<const std::byte> bytes = programs_.contents(use.frame);
  if (is_new_memory && !is_zeroed(bytes)) {
    return stop(space, use, "mapping", "new memory does not hold zeros");
  }
  if (!is_verified) return sva::Verdict::allow();
  return heed(space, use.page, space.code->page_used(use.page, bytes, is_unchecked_code));
}

sva::Verdict Memory::heed(Space& space, sva::Virtual address, Objection objection) {
  if (!objection) return sva::Verdict::allow();
  return stop(space, {.rule = "code", .address = address, .detail = std::move(*objection)});
}

// Whatever the frame holds is the page from now on.
void Memory::accept(Space& space, sva::PageUse& use) {
  if (programs_.contents(use.frame).empty()) {
    space.pages.erase(use.page);
    space.regions.set({.first = use.page, .size = sva::kPageSize}, 0);
    return;
  }
  if (frames_.find(use.frame) != nullptr) frames_.seal(use.frame);
  frames_.adopt(use.frame, {.space = &space, .page = use.page});
}

sva::Verdict Memory::stop(Space& space, const sva::PageUse& use, std::string_view rule,
                          std::string detail) {
  return stop(
      space,
      {.rule = rule, .address = use.page, .physical = use.frame, .detail = std::move(detail)});
}

sva::Verdict Memory::stop(Space& space, sva::Violation violation) {
  violation.denial = sva::Denial::kFault;
  const sva::Verdict verdict = context_.report(violation);
  if (!verdict.allows()) {
    space.is_stopped = true;
    programs_.recheck_all(sva::Privilege::kUser);
  }
  return verdict;
}

std::optional<sva::Physical> Memory::reach(Space& space, sva::Virtual address, sva::Access access) {
  const auto mapping = space.root ? programs_.mapping(*space.root, address) : std::nullopt;
  // The kernel must know that the page differs from any copy that it has.
  if (space.is_stopped || !mapping ||
      (access == sva::Access::kWrite && !(mapping->is_writable && mapping->is_dirty))) {
    return std::nullopt;
  }
  sva::PageUse asked = {.page = address.page(),
                        .frame = mapping->frame,
                        .root = *space.root,
                        .access = access,
                        .is_user_page = true,
                        .by_owner = true,
                        .is_fresh = true};
  use(space, asked);
  const bool is_fit = access == sva::Access::kRead || asked.is_owned ||
                      context_.guest().frame_type(asked.frame) == sva::FrameType::kData;
  return is_fit && !space.is_stopped ? std::optional(asked.frame) : std::nullopt;
}

bool Memory::read(Space& space, sva::Virtual first, std::span<std::byte> data) {
  return for_each_page(first, data, [&](sva::Virtual address, std::span<std::byte> piece) {
    const auto page = space.pages.find(address.page());
    const auto frame = page != space.pages.end() && page->second.is_resident()
                           ? page->second.frame
                           : reach(space, address, sva::Access::kRead);
    return frame && copy_out(programs_.contents(*frame), address, piece);
  });
}

bool Memory::write(Space& space, sva::Virtual first, std::span<const std::byte> data) {
  return for_each_page(first, data, [&](sva::Virtual address, std::span<const std::byte> piece) {
    const auto frame = reach(space, address, sva::Access::kWrite);
    if (!frame) return false;
    frames_.forget_check(*frame);
    programs_.write(*frame + address.page_offset(), piece);
    return true;
  });
}

bool Memory::holds_word(Space& space, Word word) {
  constexpr std::size_t kMostPromises = 1024;
  std::uint64_t value = 0;
  if (read(space, word.address, std::as_writable_bytes(std::span(&value, 1))))
    return value == word.value;
  if (!space.pages.contains(word.address.page()) || space.promised_words.size() >= kMostPromises)
    return false;
  space.promised_words.push_back(word);
  return true;
}

bool Memory::claim(Space& space, sva::Virtual page, sva::Access access) {
  return reach(space, page, access).has_value();
}

void Memory::expect_faults(Space& space, sva::VirtualRange pages, std::uint64_t if_away) {
  for (auto& [address, page] : entries_in(space.pages, pages)) {
    page.flags |= Page::kMayBeCopied;
    if (!space.root || !programs_.mapping(*space.root, address)) page.flags |= if_away;
  }
  companion().on_cause_to_copy(space, pages);
}

void Memory::pin(Space& space, sva::Virtual page, sva::Access access) {
  const auto mapping = space.root ? programs_.mapping(*space.root, page) : std::nullopt;
  if (space.is_stopped || !mapping || (access == sva::Access::kWrite && !mapping->is_writable))
    return;
  sva::PageUse asked = {.page = page, .frame = mapping->frame, .access = access, .is_fresh = true};
  use(space, asked);
  if (!asked.is_owned) return;
  std::uint64_t& flags = space.pages[page].flags;
  flags = (flags | Page::kPinned) & ~(Page::kMayBeCopied | Page::kTransferred);
}

void Memory::write_for_kernel(sva::Physical address, std::span<const std::byte> data) {
  if (frames_.find(address.page()) != nullptr ||
      context_.guest().frame_type(address) != sva::FrameType::kData) {
    return;
  }
  frames_.forget_check(address.page());
  programs_.write(address, data);
}

bool Memory::peek(const Space& space, sva::Virtual first, std::span<std::byte> data) const {
  return for_each_page(first, data, [&](sva::Virtual address, std::span<std::byte> piece) {
    if (const auto page = space.pages.find(address.page()); page != space.pages.end()) {
      return page->second.is_resident() &&
             copy_out(programs_.contents(page->second.frame), address, piece);
    }
    const auto mapping = space.root ? programs_.mapping(*space.root, address) : std::nullopt;
    return mapping && frames_.find(mapping->frame) == nullptr &&
           copy_out(programs_.contents(mapping->frame), address, piece);
  });
}

bool Memory::has_pages(const Space& space, sva::VirtualRange range) {
  return has_any(space.pages, between(range.first.page(), end_of(range)));
}

bool Memory::is_in_use(const Space& space, sva::VirtualRange range) {
  return !space.regions.within(range).empty() || has_any(space.pages, range) ||
         (space.is_wholly_ghost && has_any(space.plain_pages, range));
}

void Memory::discard(Space& space, sva::VirtualRange range) {
  std::vector<sva::Physical> used;
  for (auto page = space.pages.lower_bound(range.first);
       page != space.pages.end() && range.contains(page->first); page = space.pages.erase(page)) {
    if (!page->second.is_resident()) continue;
    frames_.release(page->second.frame, {.space = &space, .page = page->first});
    used.push_back(page->second.frame);
  }
  for (auto page = space.plain_pages.lower_bound(range.first);
       page != space.plain_pages.end() && range.contains(page->first);
       page = space.plain_pages.erase(page)) {
    used.push_back(page->second.frame);
  }
  std::erase_if(space.promised_words,
                [&](const Word& word) { return range.contains(word.address); });
  recheck(used);
}

void Memory::recheck(const std::vector<sva::Physical>& frames) {
  if (frames.size() > kMostSingleRechecks) return programs_.recheck_all(sva::Privilege::kUser);
  for (const sva::Physical frame : frames) programs_.recheck(frame);
}

void Memory::give_up(Space& space, sva::VirtualRange range) {
  for (auto& [address, page] : entries_in(space.pages, range)) page.flags |= Page::kGivenUp;
}

// A page that is away after a failure may have been discarded before it, and stays marked.
void Memory::settle_given_up(Space& space, sva::VirtualRange range, bool are_discarded) {
  std::vector<sva::Physical> used;
  for (auto next = space.pages.lower_bound(range.first);
       next != space.pages.end() && range.contains(next->first);) {
    auto& [address, page] = *next;
    if ((page.flags & Page::kGivenUp) != 0 && are_discarded) {
      if (page.is_resident()) {
        frames_.release(page.frame, {.space = &space, .page = address});
        used.push_back(page.frame);
      }
      next = space.pages.erase(next);
      continue;
    }
    const auto mapping = space.root ? programs_.mapping(*space.root, address) : std::nullopt;
    if (mapping && mapping->frame == page.frame) page.flags &= ~Page::kGivenUp;
    ++next;
  }
  recheck(used);
}

void Memory::unmap(Space& space, sva::VirtualRange range) {
  discard(space, range);
  space.regions.erase(range);
  companion().on_unmap(space, range);
}

void Memory::move(Space& space, sva::VirtualRange range, sva::Virtual to) {
  if (range.first == to) return;
  const auto moved = [&](sva::Virtual address) { return to + (address - range.first); };
  unmap(space, {.first = to, .size = range.size});
  companion().on_move(space, range, to);
  for (const auto& [part, traits] : space.regions.within(range)) {
    space.regions.set({.first = moved(part.first), .size = part.size}, traits);
  }
  std::vector<sva::Physical> used;
  // All leave before any arrives, so none can meet another, whose frame would lose its record.
  decltype(space.pages) moving;
  while (has_any(space.pages, range)) {
    auto page = space.pages.extract(space.pages.lower_bound(range.first));
    if (page.mapped().is_resident()) {
      used.push_back(page.mapped().frame);
      frames_.rename(page.mapped().frame, {.space = &space, .page = page.key()}, moved(page.key()));
    }
    page.key() = moved(page.key());
    moving.insert(moving.end(), std::move(page));
  }
  unmap(space, range);
  space.pages.merge(moving);
  recheck(used);
}

void Memory::copy_for_fork(Space& parent, Space& child) {
  release_all(child);
  child.is_wholly_ghost = parent.is_wholly_ghost;
  child.public_bytes = parent.public_bytes;
  child.is_stopped = !charge(parent, kRecordsInFork + parent.record_count()).allows();
  if (child.is_stopped) return;
  child.trampoline = parent.trampoline;
  child.promised_words = parent.promised_words;
  child.code = parent.code;
  if (child.code && child.code->awaits_signature()) child.code->give_up();
  child.regions = parent.regions;
  companion().on_fork(parent, child);
  copy_pages(parent, child, {.first = {}, .size = ~std::uint64_t{0}});
}

void Memory::copy_pages(const Space& parent, Space& child, sva::VirtualRange range) {
  if (child.is_stopped) return;
  const std::vector<Word> promised = child.promised_words;
  discard(child, range);
  child.promised_words = promised;
  const auto plain = entries_in(parent.plain_pages, range);
  child.plain_pages.insert(plain.begin(), plain.end());
  for (const auto& [address, page] : entries_in(parent.pages, range)) {
    Page& copy = child.pages.emplace_hint(child.pages.end(), address, page)->second;
    if (!copy.is_resident()) continue;
    frames_.share(copy.frame, {.space = &child, .page = address, .record = &copy});
  }
  for (const auto& [part, traits] : parent.regions.within(range)) {
    if ((traits & Regions::kWipedOnFork) != 0) {
      discard(child, part);
      child.regions.set(part, traits | Regions::kZeroed);
    }
    if ((traits & Regions::kLeftOnFork) != 0) unmap(child, part);
  }
}

void Memory::release_all(Space& space) {
  unmap(space, {.first = {}, .size = ~std::uint64_t{0}});
  companion().on_release(space);
}

}  // namespace policies::ghost
