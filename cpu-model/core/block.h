// A run of decoded instructions with one way in, and a branch at its end at most. It is known by
// physical address and mode, so every alias and every process shares it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/core/instruction.h"
#include "cpu-model/jit/entry.h"

namespace cpu {

struct Region;
struct Site;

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

// A boot's code is far larger than the host's caches, so waiting for memory is the interpreter's
// main cost. What it reads at every run comes last, and the instructions lie right behind it.
struct alignas(64) Block {
  // In bytes, of all blocks.
  struct Memory {
    std::size_t in_use;
    std::size_t held;
  };
  static Memory memory();

  static std::unique_ptr<Block> make(std::span<const Instruction> instructions);
  // NOLINTNEXTLINE(misc-new-delete-overloads,cert-dcl54-cpp): `make` allocates
  static void operator delete(Block* block, std::destroying_delete_t /*unused*/);

  Physical address;
  std::uint64_t heat = 0;        // steps that loops through it are thought to have taken
  std::vector<Region*> regions;  // that hold a copy, or will
  SeenTargets targets;
  // An instruction that straddles two pages is a block of its own, and this has its second part.
  std::optional<Physical> second_frame;
  Site* stitched = nullptr;  // if `compiled` is made of stencils
  RegionEntry compiled;
  std::uint64_t compile_at = 0;
  std::uint64_t key = 0;  // Mode::key
  std::span<const Instruction> instructions;
  // Where it last went on to in the same page: by falling through, and otherwise.
  std::array<Block*, 2> neighbours = {};
  std::uint64_t runs = 0;  // in the interpreter
  unsigned size = 0;
  bool ends_indirectly = false;
};

// Asks for what a run of the block needs first. Null does no harm.
[[gnu::always_inline]] inline void prefetch(const Block* block) {
  constexpr std::size_t kLine = alignof(Block), kEnd = sizeof(Block) + (2 * sizeof(Instruction));
  const auto start = std::bit_cast<std::uintptr_t>(block);
  for (std::size_t offset = kLine; offset < kEnd; offset += kLine) {
    __builtin_prefetch(std::bit_cast<const void*>(start + offset));
  }
}

}  // namespace cpu
