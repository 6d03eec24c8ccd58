#include "cpu-model/core/fast_tlb.h"

#include <algorithm>
#include <bit>

namespace cpu {

void FastView::allow(Access access, Virtual page, Physical frame, const std::byte* host) {
  const std::size_t index = page.page_number() % kEntries;
  Entry& entry = entries_[index];
  const std::uint64_t to_host = reinterpret_cast<std::uintptr_t>(host) - page.value();
  if (entry.page != page || entry.frame != frame || entry.to_host != to_host) {
    entry.forbid_all();
    entry.page = page;
    entry.frame = frame;
    entry.to_host = to_host;
  }
  entry.pages[static_cast<unsigned>(access)] = page.page_number();
  if (!entry.listed) {
    entry.listed = true;
    listed_.push_back(index);
  }
}

void FastView::drop(Virtual page) {
  Entry& entry = entries_[page.page_number() % kEntries];
  if (entry.page == page) entry.forbid_all();
}

void FastView::revoke(Physical first, std::uint64_t size, bool writes_only) {
  for (const std::uint16_t index : listed_) {
    Entry& entry = entries_[index];
    if (entry.frame - first.page() >= size + first.page_offset()) continue;
    if (writes_only) {
      entry.pages[static_cast<unsigned>(Access::kWrite)] = kNoPage;
    } else {
      entry.forbid_all();
    }
  }
}

void FastView::clear() {
  for (const std::uint16_t index : listed_) {
    entries_[index].forbid_all();
    entries_[index].listed = false;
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
