#include "cpu-model/core/tlb.h"

#include <algorithm>
#include <utility>

namespace cpu {
namespace {

constexpr unsigned kLargeShift = 22;  // covers both 2 MiB and 4 MiB pages
constexpr unsigned kHugeShift = 30;

std::size_t mapping_hash(Virtual address, unsigned shift) {
  return (((address.value() >> shift) + shift) * 0x9e3779b97f4a7c15U) >> 48;
}

bool serves(const Translation& translation, TlbContext context) {
  return translation.context.vpid == context.vpid &&
         (translation.global || translation.context.pcid == context.pcid);
}

}  // namespace

Tlb::Tlb(unsigned sets, Dropped dropped)
    : entries_(std::size_t{sets} * kWays), dropped_(std::move(dropped)) {}

std::span<Tlb::Entry, Tlb::kWays> Tlb::set_of(Virtual page) {
  return std::span(entries_)
      .subspan((page.page_number() * kWays) & (entries_.size() - 1))
      .first<kWays>();
}

bool Tlb::valid(const Entry& entry) const {
  const TlbContext context = entry.translation.context;
  const Flushes& flushed_at = flushed_at_[static_cast<unsigned>(context.side())];
  if (entry.filled_at <= flushed_at.all) return false;
  return entry.translation.global ||
         entry.filled_at >
             std::max(flushed_at.all_but_globals, flushed_at.pcids[context.pcid % kPcids]);
}

Tlb::Entry* Tlb::find(TlbContext context, Virtual page) {
  for (Entry& entry : set_of(page)) {
    if (entry.translation.page == page && serves(entry.translation, context) && valid(entry)) {
      return &entry;
    }
  }
  return nullptr;
}

Tlb::Entry& Tlb::fill(const Translation& translation) {
  const auto set = set_of(translation.page);
  for (Entry& entry : set) {
    // A global entry replaces those of other PCIDs, so that no look-up ever has two answers.
    const bool shadowed = entry.translation.page == translation.page &&
                          serves(translation, entry.translation.context);
    if (!valid(entry)) {
      entry.filled_at = 0;
    } else if (shadowed) {
      drop(entry);
    }
  }
  Entry& victim = *std::ranges::min_element(set, {}, &Entry::filled_at);
  if (victim.filled_at != 0) drop(victim);
  victim = {translation, ++fills_};
  last_filled_at_[static_cast<unsigned>(translation.context.side())] = fills_;
  if (translation.size_shift > kPageShift) {
    large_mappings_.set(mapping_hash(
        translation.page, translation.size_shift > kLargeShift ? kHugeShift : kLargeShift));
  }
  return victim;
}

void Tlb::drop(Entry& entry) {
  dropped_(entry);
  entry.filled_at = 0;
}

void Tlb::flush(Side side, Globals globals) {
  Flushes& flushed_at = flushed_at_[static_cast<unsigned>(side)];
  (globals == Globals::kFlush ? flushed_at.all : flushed_at.all_but_globals) = fills_;
  const auto empty = [this](Side which) {
    const auto index = static_cast<unsigned>(which);
    return flushed_at_[index].all >= last_filled_at_[index];
  };
  if (empty(Side::kHost) && empty(Side::kGuests)) large_mappings_.reset();
}

void Tlb::flush_context(TlbContext context) {
  flushed_at_[static_cast<unsigned>(context.side())].pcids[context.pcid % kPcids] = fills_;
}

void Tlb::flush_vpid(std::uint16_t vpid, Globals globals) {
  for (Entry& entry : entries_) {
    const Translation& translation = entry.translation;
    if (translation.context.vpid == vpid && (globals == Globals::kFlush || !translation.global) &&
        valid(entry)) {
      drop(entry);
    }
  }
}

bool Tlb::may_have_large_mapping(Virtual address) const {
  return large_mappings_[mapping_hash(address, kLargeShift)] ||
         large_mappings_[mapping_hash(address, kHugeShift)];
}

void Tlb::flush_page(TlbContext context, Virtual address, Globals globals) {
  const std::span<Entry> candidates =
      may_have_large_mapping(address) ? std::span(entries_) : std::span<Entry>(set_of(address));
  for (Entry& entry : candidates) {
    const Translation& translation = entry.translation;
    if ((translation.page.value() ^ address.value()) >> translation.size_shift == 0 &&
        serves(translation, context) && (globals == Globals::kFlush || !translation.global) &&
        valid(entry)) {
      drop(entry);
    }
  }
}

// The state is the valid translations in the order of their filling. Refilling them in that order
// gives the same future, whatever the counters were.
void Tlb::visit(StateVisitor& visitor, std::string_view name) {
  std::vector<Entry> held;
  std::ranges::copy_if(entries_, std::back_inserter(held),
                       [this](const Entry& entry) { return valid(entry); });
  std::ranges::sort(held, {}, &Entry::filled_at);
  std::uint64_t count = held.size();
  visitor.field(name, count);
  held.resize(std::min<std::uint64_t>(count, entries_.size()));
  for (Entry& entry : held) visitor.field(name, entry.translation);
  if (visitor.loading()) {
    for (const Side side : {Side::kHost, Side::kGuests}) flush(side, Globals::kFlush);
    for (const Entry& entry : held) fill(entry.translation);
  }
}

}  // namespace cpu
