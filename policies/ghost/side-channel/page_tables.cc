#include "policies/ghost/side-channel/page_tables.h"

#include <cstring>

#include "policies/ghost/frames.h"
#include "sva/state.h"

namespace policies::side_channel {
namespace {

constexpr std::uint64_t kPresent = 1U << 0;
constexpr std::uint64_t kWritable = 1U << 1;
constexpr std::uint64_t kUser = 1U << 2;
constexpr std::uint64_t kAccessed = 1U << 5;
constexpr std::uint64_t kDirty = 1U << 6;
constexpr std::uint64_t kLarge = 1U << 7;
constexpr std::uint64_t kNoExecute = std::uint64_t{1} << 63;
constexpr std::uint64_t kAddress = 0x000f'ffff'ffff'f000;
constexpr std::uint64_t kLargePagesType = 1U << 12;

constexpr std::uint64_t kEntries = 512;
constexpr std::uint64_t kEntrySize = 8;
constexpr std::uint64_t kDeepest = 3;

// Of one entry.
constexpr std::uint64_t span_at(std::uint64_t depth) {
  return sva::kPageSize << (9 * (kDeepest - depth));
}

constexpr sva::Virtual round_down(sva::Virtual address, std::uint64_t span) {
  return address - (address.value() % span);
}

sva::PageRights limited_by(std::uint64_t entry, sva::PageRights rights) {
  return {.is_readable = rights.is_readable && (entry & kUser) != 0,
          .is_writable = rights.is_writable && (entry & kUser) != 0 && (entry & kWritable) != 0,
          .is_executable = rights.is_executable && (entry & kNoExecute) == 0};
}

// Reserved bits above the address lead outside RAM, which is refused anyway.
bool is_malformed_leaf(std::uint64_t entry, std::uint64_t depth) {
  return depth == 0 || (entry & kAddress & ~kLargePagesType) % span_at(depth) != 0;
}

}  // namespace

// Bits are set in these, so they must hold nothing that is protected.
std::span<const std::byte> PageTables::contents_of_table(sva::Physical frame) const {
  const sva::FrameType type = guest_.frame_type(frame);
  if ((type != sva::FrameType::kData && type != sva::FrameType::kPageTable) ||
      slot_.ghost->frames.find(frame) != nullptr) {
    return {};
  }
  return slot_.ghost->programs.contents(frame);
}

PageTables::Found PageTables::use(sva::Owner owner, sva::Physical top, sva::Virtual page,
                                  sva::PageRights rights) {
  sva::Physical table = top;
  for (std::uint64_t depth = 0;; ++depth) {
    const std::uint64_t span = span_at(depth);
    const sva::Virtual first = round_down(page, span * kEntries);
    const std::span<const std::byte> entries = contents_of_table(table);
    if (entries.empty()) return {.next = first + (span * kEntries)};
    note({.owner = static_cast<std::uint64_t>(owner), .first = first, .depth = depth}, table);

    const std::uint64_t offset = (page - first) / span * kEntrySize;
    std::uint64_t entry = 0;
    std::memcpy(&entry, &entries[offset], sizeof entry);
    const bool is_leaf = depth == kDeepest || (entry & kLarge) != 0;
    const sva::Virtual next = round_down(page, span) + span;
    if ((entry & kPresent) == 0) return {.next = next, .entry = depth == kDeepest ? entry : 0};
    if (is_leaf && is_malformed_leaf(entry, depth)) return {.next = next};
    rights = limited_by(entry, rights);
    const std::uint64_t used = entry | kAccessed | (is_leaf && rights.is_writable ? kDirty : 0);
    if (used != entry) {
      slot_.ghost->frames.forget_check(table);
      slot_.ghost->programs.write(table + offset, std::as_bytes(std::span(&used, 1)));
    }
    table = sva::Physical(entry & kAddress);
    if (!is_leaf) continue;
    const sva::Physical start = table - (table.value() % span);
    const sva::Programs& programs = slot_.ghost->programs;
    if (programs.contents(start).empty() ||
        programs.contents(start + (span - sva::kPageSize)).empty()) {
      return {.next = next};
    }
    return {.rights = rights, .frame = start + (page.value() % span), .next = next};
  }
}

bool PageTables::names(std::uint64_t entry, sva::Physical frame) {
  return entry != 0 &&
         ((entry & kAddress) == frame.value() || (~entry & kAddress) == frame.value());
}

void PageTables::note(const Place& place, sva::Physical frame) {
  const auto [known, is_new] = frames_.try_emplace(place, frame);
  if (!is_new && known->second == frame) return;
  if (!is_new) drop_use(place, std::exchange(known->second, frame));
  places_[frame].insert(place);
  channels_.watch_table(frame, true);
}

void PageTables::drop_use(const Place& place, sva::Physical frame) {
  std::set<Place>& places = places_[frame];
  places.erase(place);
  if (!places.empty()) return;
  places_.erase(frame);
  channels_.watch_table(frame, false);
}

void PageTables::forget(const Place& first, const Place& end) {
  for (auto table = frames_.lower_bound(first); table != frames_.end() && table->first < end;
       table = frames_.erase(table)) {
    drop_use(table->first, table->second);
  }
}

void PageTables::forget(sva::Owner owner) {
  const auto number = static_cast<std::uint64_t>(owner);
  forget({.owner = number, .first = {}}, {.owner = number + 1, .first = {}});
}

void PageTables::on_write(sva::PhysicalRange bytes,
                          const std::function<void(sva::Owner, sva::VirtualRange)>& changed) {
  const auto found = places_.find(bytes.first.page());
  if (found == places_.end()) return;
  const std::uint64_t first = bytes.first.page_offset() / kEntrySize;
  const std::uint64_t end = (bytes.first.page_offset() + bytes.size + kEntrySize - 1) / kEntrySize;
  for (const auto& [owner, start, depth] :
       std::vector(found->second.begin(), found->second.end())) {
    const sva::VirtualRange pages = {.first = start + (first * span_at(depth)),
                                     .size = (end - first) * span_at(depth)};
    forget({.owner = owner, .first = pages.first, .depth = depth + 1},
           {.owner = owner, .first = pages.first + pages.size});
    changed(static_cast<sva::Owner>(owner), pages);
  }
}

void PageTables::visit(sva::StateVisitor& visitor) {
  sva::visit_map(visitor, "page tables", frames_);
  if (!visitor.loading()) return;
  channels_.drop_watches();
  places_.clear();
  for (const auto& [place, frame] : frames_) {
    places_[frame].insert(place);
    channels_.watch_table(frame, true);
  }
}

}  // namespace policies::side_channel
