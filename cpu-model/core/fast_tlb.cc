#include "cpu-model/core/fast_tlb.h"

#include <algorithm>
#include <bit>

namespace cpu {

void FastView::allow(Access access, Virtual page, Physical frame, const std::byte* host) {
  const std::size_t index = index_of(access, page);
  const std::uint64_t target =
      access == Access::kFetch ? frame.value() : reinterpret_cast<std::uintptr_t>(host);
  entries_[index] = {page.page_number(), target - page.value()};
  if (!is_listed_[index]) {
    is_listed_.set(index);
    listed_.push_back(index);
  } else if (frames_[index] == frame) {
    return;
  } else {
    unlink(index);
  }
  frames_[index] = frame;
  link(index);
}

void FastView::link(std::size_t index) {
  std::uint16_t& first = chains_[frames_[index].page_number() % kChains];
  links_[index] = {.previous = 0, .next = first};
  if (first != 0) links_[first - 1].previous = index + 1;
  first = index + 1;
}

void FastView::unlink(std::size_t index) {
  const auto [previous, next] = links_[index];
  (previous != 0 ? links_[previous - 1].next : chains_[frames_[index].page_number() % kChains]) =
      next;
  if (next != 0) links_[next - 1].previous = previous;
}

void FastView::drop(Virtual page) {
  for (const Access access : {Access::kRead, Access::kWrite, Access::kFetch}) {
    if (allows(access, page, 1)) entries_[index_of(access, page)] = {};
  }
}

void FastView::revoke(Physical first, std::uint64_t size, bool writes_only) {
  if (size > kPageSize - first.page_offset()) {
    for (const std::uint16_t index : listed_) revoke_entry(index, first, size, writes_only);
    return;
  }
  for (std::uint16_t next = chains_[first.page_number() % kChains]; next != 0;
       next = links_[next - 1].next) {
    revoke_entry(next - 1, first, size, writes_only);
  }
}

void FastView::revoke_entry(std::size_t index, Physical first, std::uint64_t size,
                            bool writes_only) {
  const bool write = index / kEntriesPerAccess == static_cast<unsigned>(Access::kWrite);
  if ((write || !writes_only) && frames_[index] - first.page() < size + first.page_offset()) {
    entries_[index] = {};
  }
}

void FastView::clear() {
  for (const std::uint16_t index : listed_) {
    entries_[index] = {};
    is_listed_.reset(index);
    chains_[frames_[index].page_number() % kChains] = 0;
  }
  listed_.clear();
}

unsigned FastTlb::select(Key key) {
  std::uint8_t& hint = hints_[(std::bit_cast<std::uint64_t>(key) * 0x9e3779b97f4a7c15U) >> 56];
  if (hint >= views_.size() || views_[hint].key != key) {
    auto slot = std::ranges::find(views_, key, &Slot::key);
    if (slot == views_.end() && views_.size() < kViews) {
      slot = views_.insert(views_.end(), {key, 0, std::make_unique<FastView>()});
    } else if (slot == views_.end()) {
      slot = std::ranges::min_element(views_, {}, &Slot::selected_at);
      slot->key = key;
      slot->view->clear();
    }
    hint = slot - views_.begin();
  }
  views_[hint].selected_at = ++selections_;
  return hint;
}

const FastView& FastTlb::blank() {
  static const FastView view;
  return view;
}

void FastTlb::drop(Virtual page, std::uint32_t views) {
  for (; views != 0; views &= views - 1) view(std::countr_zero(views)).drop(page);
}

void FastTlb::revoke(Physical first, std::uint64_t size, bool writes_only) {
  for (Slot& slot : views_) slot.view->revoke(first, size, writes_only);
}

void FastTlb::revoke_where(std::uint32_t rights, Physical first, std::uint64_t size) {
  for (Slot& slot : views_) {
    if ((slot.key.rights & rights) == rights) slot.view->revoke(first, size, /*writes_only=*/false);
  }
}

void FastTlb::clear_context(TlbContext context) {
  for (Slot& slot : views_) {
    const TlbContext own = slot.key.context;
    if (own.pcid == context.pcid && own.side() == context.side()) slot.view->clear();
  }
}

void FastTlb::clear() {
  for (Slot& slot : views_) slot.view->clear();
}

}  // namespace cpu
