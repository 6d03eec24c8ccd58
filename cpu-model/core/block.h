// A run of decoded instructions with one way in, and a branch at its end at most. It is known by
// physical address and mode, so every alias and every process shares it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/core/instruction.h"
#include "cpu-model/jit/entry.h"

namespace cpu {

struct Region;

// Where an indirect branch has gone, in bytes from the start of its block.
class SeenTargets {
 public:
  void note(std::int64_t distance) {
    if (count_ > kMost || std::ranges::count(all(), distance) != 0) return;
    if (count_ < kMost) distances_[count_] = distance;
    ++count_;
  }
  // Empty if there were too many to predict.
  std::span<const std::int64_t> all() const {
    return {distances_.data(), count_ > kMost ? 0 : count_};
  }

 private:
  static constexpr std::size_t kMost = 4;
  std::size_t count_ = 0;
  std::array<std::int64_t, kMost> distances_ = {};
};

// What the interpreter reads at every run comes first.
struct alignas(64) Block {
  std::uint64_t key = 0;  // Mode::key
  std::vector<Instruction> instructions;
  // Where it last went on to in the same page: by falling through, and otherwise.
  std::array<Block*, 2> neighbours = {};
  std::uint64_t runs = 0;  // in the interpreter
  std::uint64_t compile_at = 0;
  RegionEntry compiled;
  unsigned size = 0;
  bool ends_indirectly = false;
  // An instruction that straddles two pages is a block of its own, and this has its second part.
  std::optional<Physical> second_frame;
  Physical address;
  std::uint64_t race = 0;  // the last of the JIT's that it entered
  SeenTargets targets;
  std::vector<Region*> regions;  // that hold a copy, or will
};

}  // namespace cpu
