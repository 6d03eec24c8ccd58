// How far a region can run unchecked. The deadline is checked at entry and on each edge that closes
// a loop, and one check covers every path up to the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu-model/jit/region.h"

namespace cpu {

class Horizons {
 public:
  explicit Horizons(std::span<const RegionBlock> blocks);

  bool closes_loop(std::uint32_t from, std::uint32_t to) const {
    return finished_at_[to] >= finished_at_[from];
  }
  std::uint64_t most_steps_from(std::uint32_t block) const { return steps_[block]; }

 private:
  void visit(std::span<const RegionBlock> blocks, std::uint32_t block);

  std::vector<std::uint64_t> steps_;
  std::vector<std::size_t> finished_at_;  // in a depth-first search
  std::size_t finished_ = 0;
};

}  // namespace cpu
