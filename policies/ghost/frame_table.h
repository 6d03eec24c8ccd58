// The record of each ghost frame. Every refill of a protected program's TLB asks who holds one, so
// the first holder is also kept in a word of a dense table, which stays in the host's cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "policies/ghost/sealer.h"
#include "policies/ghost/space.h"

namespace policies::ghost {

struct Holder {
  Space* space = nullptr;
  sva::Virtual page;
  Page* record = nullptr;  // in `space->pages`; only a frame's own holders have it

  bool operator==(const Holder& other) const { return space == other.space && page == other.page; }
};

class Holders {
 public:
  Holder* begin() { return several_.empty() ? &only_ : several_.data(); }
  Holder* end() { return begin() + size(); }
  const Holder* begin() const { return several_.empty() ? &only_ : several_.data(); }
  const Holder* end() const { return begin() + size(); }
  std::size_t size() const { return only_.space != nullptr ? 1 : several_.size(); }
  bool empty() const { return size() == 0; }
  const Holder& front() const { return *begin(); }

  void push_back(Holder holder) {
    if (empty()) {
      only_ = holder;
      return;
    }
    if (several_.empty()) several_.push_back(only_);
    several_.push_back(holder);
    only_ = {};
  }

  template <typename Test>
  void erase_if(Test test) {
    if (only_.space != nullptr && test(only_)) only_ = {};
    std::erase_if(several_, test);
    if (several_.size() != 1) return;
    only_ = several_.front();
    several_.clear();
  }

 private:
  Holder only_;
  std::vector<Holder> several_;  // never just one
};

struct Frame {
  Holders holders;  // several after a fork, until one of them writes
  std::optional<Seal> unchanged_since;
};

class FrameTable {
 public:
  // Null if it has no holder.
  const Frame* find(sva::Physical frame) const {
    const Group* group = group_of(frame);
    if (group == nullptr || group->tags[index_of(frame)] == kNoHolder) return nullptr;
    return &group->frames[index_of(frame)];
  }
  // True only of a holder, and nearly always of the first.
  bool is_tagged(sva::Physical frame, Holder holder) const {
    const Group* group = group_of(frame);
    const std::uint64_t tag = tag_of(holder);
    return group != nullptr && group->tags[index_of(frame)] == tag && tag != kTooLarge;
  }

  // These two are for a frame of RAM.
  std::optional<Seal>& unchanged_since(sva::Physical frame) {
    return made_group(frame).frames[index_of(frame)].unchanged_since;
  }
  template <typename Change>
  void change_holders(sva::Physical frame, Change change) {
    Group& group = made_group(frame);
    Holders& holders = group.frames[index_of(frame)].holders;
    change(holders);
    group.tags[index_of(frame)] = holders.empty() ? kNoHolder : tag_of(holders.front());
  }

  // Calls `action(address, frame)` for each that has a holder.
  template <typename Action>
  void for_each(Action action) const {
    for (std::uint64_t group = 0; group < groups_.size(); ++group) {
      for (std::uint64_t index = 0; groups_[group] && index < kInGroup; ++index) {
        const sva::Physical address(((group * kInGroup) + index) * sva::kPageSize);
        if (const Frame* frame = find(address)) action(address, *frame);
      }
    }
  }

  void clear() { groups_.clear(); }

 private:
  static constexpr std::uint64_t kInGroup = 512;
  static constexpr std::uint64_t kNoHolder = 0;
  static constexpr std::uint64_t kTooLarge = 1;
  struct Group {
    std::array<std::uint64_t, kInGroup> tags = {};
    std::array<Frame, kInGroup> frames;
  };

  static std::uint64_t tag_of(Holder holder) {
    constexpr std::uint64_t kPages = sva::kUserHalf.size / sva::kPageSize;
    const auto owner = static_cast<std::uint64_t>(holder.space->owner);
    const std::uint64_t page = holder.page.value() / sva::kPageSize;
    const bool fits = owner != 0 && owner <= ~std::uint64_t{0} / kPages && page < kPages &&
                      holder.page.page_offset() == 0;
    return fits ? (owner * kPages) + page : kTooLarge;
  }
  static std::uint64_t index_of(sva::Physical frame) {
    return frame.value() / sva::kPageSize % kInGroup;
  }
  const Group* group_of(sva::Physical frame) const {
    const std::uint64_t group = frame.value() / sva::kPageSize / kInGroup;
    return group < groups_.size() ? groups_[group].get() : nullptr;
  }
  Group& made_group(sva::Physical frame) {
    const std::uint64_t group = frame.value() / sva::kPageSize / kInGroup;
    if (group >= groups_.size()) groups_.resize(group + 1);
    if (!groups_[group]) groups_[group] = std::make_unique<Group>();
    return *groups_[group];
  }

  std::vector<std::unique_ptr<Group>> groups_;
};

}  // namespace policies::ghost
