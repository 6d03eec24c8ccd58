#include "emulator/memory/watch_table.h"

#include <algorithm>

namespace emulator {
namespace {

constexpr unsigned bits(Watch watch) {
  return static_cast<unsigned>(watch);
}

}  // namespace

WatchTable::WatchTable(std::size_t frames) : list_of_(frames) {
  intern({});
}

bool WatchTable::set(std::size_t frame, Entry entry) {
  if (entry.what != Watch::kNothing) {
    const auto watcher = static_cast<std::size_t>(entry.watcher);
    extents_.resize(std::max(extents_.size(), watcher + 1));
    Extent& extent = extents_[watcher];
    extent = {.first = std::min(extent.first, frame), .end = std::max(extent.end, frame + 1)};
  }
  const Watch before = merged(frame);
  list_of_[frame] = changed(list_of_[frame], entry);
  return (bits(merged(frame)) & ~bits(before)) != 0;
}

void WatchTable::clear(WatcherId watcher) {
  if (static_cast<std::size_t>(watcher) >= extents_.size()) return;
  const Extent extent = std::exchange(extents_[static_cast<std::size_t>(watcher)], {});
  for (std::size_t frame = extent.first; frame < extent.end; ++frame) {
    if (list_of_[frame] != 0) set(frame, {.watcher = watcher, .what = Watch::kNothing});
  }
}

WatchTable::ListId WatchTable::changed(ListId list, Entry entry) {
  const auto [change, is_new] = changes_.try_emplace({list, entry});
  if (is_new) {
    std::vector<Entry> entries(lists_[list].entries.begin(), lists_[list].entries.end());
    std::erase_if(entries, [&](Entry old) { return old.watcher == entry.watcher; });
    if (entry.what != Watch::kNothing) {
      entries.insert(std::ranges::lower_bound(entries, entry), entry);
    }
    change->second = intern(std::move(entries));
  }
  return change->second;
}

WatchTable::ListId WatchTable::intern(std::vector<Entry> entries) {
  const auto [known, is_new] = ids_.try_emplace(std::move(entries), lists_.size());
  if (is_new) {
    unsigned merged = 0;
    for (const Entry entry : known->first) merged |= bits(entry.what);
    lists_.push_back({.entries = known->first, .merged = static_cast<Watch>(merged)});
  }
  return known->second;
}

}  // namespace emulator
