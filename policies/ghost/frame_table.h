// The record of each ghost frame. Every refill of a protected program's TLB asks for one, so they
// lie in order of frame, with their usual single holder inside.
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
    const std::uint64_t group = frame.value() / sva::kPageSize / kInGroup;
    if (group >= groups_.size() || !groups_[group]) return nullptr;
    const Frame& found = (*groups_[group])[frame.value() / sva::kPageSize % kInGroup];
    return found.holders.empty() ? nullptr : &found;
  }

  // For a frame of RAM.
  Frame& operator[](sva::Physical frame) {
    const std::uint64_t group = frame.value() / sva::kPageSize / kInGroup;
    if (group >= groups_.size()) groups_.resize(group + 1);
    if (!groups_[group]) groups_[group] = std::make_unique<Group>();
    return (*groups_[group])[frame.value() / sva::kPageSize % kInGroup];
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
  using Group = std::array<Frame, kInGroup>;

  std::vector<std::unique_ptr<Group>> groups_;
};

}  // namespace policies::ghost
