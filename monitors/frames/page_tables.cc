#include "monitors/frames/page_tables.h"

#include <algorithm>

namespace monitors {
namespace {

constexpr unsigned kRootLevel = 4;
constexpr std::uint64_t kEntrySize = 8;
constexpr std::uint64_t kPresent = 1;
constexpr std::uint64_t kLargePage = 0x80;

// A frame that no entry can name, where this one leads to no table.
sva::Physical table_in(std::uint64_t entry) {
  return (entry & (kPresent | kLargePage)) == kPresent ? root_of(entry) : sva::Physical(1);
}

}  // namespace

void PageTables::confine(sva::Virtual image, std::bitset<512> slots) {
  constexpr unsigned kRootShift = 39;
  const std::size_t slot = (image.value() >> kRootShift) % slots.size();
  image_entry_ = slot * kEntrySize;
  own_slots_ = slots.set(slot);
}

void PageTables::add_kernel_root(sva::Physical root) {
  const std::uint64_t entry = read_entry(root + image_entry_);
  if ((entry & kPresent) != 0) {
    kernel_roots_.push_back(root);
    image_tables_.push_back(table_in(entry));
  }
}

void PageTables::follow() {
  if (!links_.empty()) {
    return;
  }
  links_.resize(hardware_.frame_count());
  search();
  hooks_.vet([this](cpu::MappingUse& use) {
    note_walk(use.entries);
    if (use.by_user) {
      forget_if_freed(sva::Physical(use.frame.value()));
    }
    return cpu::Verdict::kAllow;
  });
}

void PageTables::keep_from_guests() {
  follow();
  kept_from_ = cpu::Privilege::kAny;
}

void PageTables::note_host_root(sva::Physical root) {
  const auto index = hardware_.frame_index(root);
  if (index && links_.at(*index) != kRootLevel && is_root(root)) {
    note(root, kRootLevel, sva::Physical());
  }
}

void PageTables::forget_if_freed(sva::Physical frame) {
  const auto index = hardware_.frame_index(frame);
  if (index && links_.at(*index) != 0 && !is_table(frame)) {
    links_[*index] = 0;
  }
}

bool PageTables::is_own(sva::Physical root_entry) const {
  return !own_slots_ || own_slots_->test(root_entry.page_offset() / kEntrySize);
}

bool PageTables::is_root(sva::Physical frame) const {
  return std::ranges::count(image_tables_, table_in(read_entry(frame.page() + image_entry_))) != 0;
}

bool PageTables::is_kernel_root(sva::Physical frame) const {
  return std::ranges::count(kernel_roots_, frame.page()) != 0;
}

// Asked at each load of CR3, so a root's own entries are not read.
bool PageTables::is_lower_table(sva::Physical frame) const {
  const auto index = hardware_.frame_index(frame);
  return index && !links_.empty() && links_[*index] % kEntrySize != kRootLevel && is_table(frame);
}

unsigned PageTables::level_of(sva::Physical frame) const {
  const auto index = hardware_.frame_index(frame);
  const Link link = index && !links_.empty() ? links_[*index] : 0;
  const auto level = static_cast<unsigned>(link % kEntrySize);
  if (level == 0 || level == kRootLevel) {
    return level != 0 && is_root(frame) ? level : 0;
  }
  const sva::Physical entry(link - level);
  const auto parent = hardware_.frame_index(entry);
  // Comparing the levels first keeps a loop of tables from being followed.
  return parent && links_[*parent] % kEntrySize == level + 1 &&
                 table_in(read_entry(entry)) == frame.page() && level_of(entry) != 0
             ? level
             : 0;
}

void PageTables::visit(sva::StateVisitor& visitor) {
  struct Known {
    std::uint64_t index;
    Link link;
  };
  std::vector<Known> known;
  for (std::size_t index = 0; index < links_.size() && !visitor.loading(); ++index) {
    if (links_[index] != 0) {
      known.push_back({.index = index, .link = links_[index]});
    }
  }
  visitor.field("kernel roots", kernel_roots_);
  visitor.field("image tables", image_tables_);
  visitor.field("page tables", known);
  if (!visitor.loading()) {
    return;
  }
  if (known.empty()) {  // a policy that is armed after this follows them afresh
    hooks_.clear();
    links_.clear();
    return;
  }
  follow();
  std::ranges::fill(links_, 0);
  for (const Known& table : known) {
    links_.at(table.index) = table.link;
  }
}

std::uint64_t PageTables::read_entry(sva::Physical address) const {
  return hardware_.memory().peek<std::uint64_t>(cpu::Physical(address.value())).value_or(0);
}

void PageTables::note_walk(std::span<const cpu::Physical> entries) {
  // FreeBSD's root names itself, so that its tables appear as pages.
  if (entries.size() < 2 || entries.size() > kRootLevel || entries[0].page() == entries[1].page()) {
    return;
  }
  if (!is_own(sva::Physical(entries[0].value()))) {
    return;
  }
  sva::Physical parent;
  unsigned level = kRootLevel;
  for (const cpu::Physical entry : entries) {
    const sva::Physical table(entry.page().value());
    // Every root shares the kernel's half, and only the master copy is sure to outlive it.
    if (level == kRootLevel - 1 && parent.page_offset() >= sva::kPageSize / 2) {
      for (const sva::Physical root : kernel_roots_) {
        const sva::Physical own = root + parent.page_offset();
        parent = table_in(read_entry(own)) == table ? own : parent;
      }
    }
    if (!own_slots_ || level != kRootLevel) {
      note(table, level, parent);
    }
    --level;
    parent = sva::Physical(entry.value());
  }
}

// Says whether that was news.
bool PageTables::note(sva::Physical table, unsigned level, sva::Physical parent_entry) {
  const auto index = hardware_.frame_index(table);
  const Link link = parent_entry.value() + level;
  if (!index || links_[*index] == link) {
    return false;
  }
  links_[*index] = link;
  hardware_.recheck_mappings(cpu::Physical(table.value()), sva::kPageSize, kept_from_);
  return true;
}

void PageTables::search() {
  std::vector<sva::Physical> roots = kernel_roots_;
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count() && !own_slots_; ++cpu) {
    roots.push_back(root_of(hardware_.registers(cpu).cr3));
  }
  for (const sva::Physical root : roots) {
    if (is_root(root) && note(root, kRootLevel, sva::Physical())) {
      search_below(root, kRootLevel);
    }
  }
}

// Enters each frame once, so hostile tables cannot make it run long.
void PageTables::search_below(sva::Physical table, unsigned level) {
  for (std::uint64_t offset = 0; offset < sva::kPageSize && level > 1; offset += kEntrySize) {
    const sva::Physical below = table_in(read_entry(table + offset));
    const auto index = below.page_offset() == 0 ? hardware_.frame_index(below) : std::nullopt;
    if (index && links_[*index] == 0 && (level != kRootLevel || is_own(table + offset))) {
      note(below, level - 1, table + offset);
      search_below(below, level - 1);
    }
  }
}

}  // namespace monitors
