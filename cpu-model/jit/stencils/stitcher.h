// The first tier: compiles a block in about the time that interpreting it twenty times takes, by
// copying stencils. Registers stay in the Cpu, and blocks jump straight to one another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "cpu-model/core/block.h"
#include "cpu-model/core/code_cache.h"
#include "cpu-model/engine.h"
#include "cpu-model/jit/stencils/arena.h"
#include "cpu-model/jit/stencils/glue.h"
#include "cpu-model/jit/stencils/plan.h"
#include "cpu-model/jit/stencils/site.h"
#include "cpu-model/jit/stencils/store.h"

namespace cpu {

class Stitcher {
 public:
  Stitcher(CodeCache& blocks, StencilStore& store, const EngineOptions& options,
           EngineStatistics& statistics);

  // Compiles the block, which is about to run at `address`, and those that it has fallen into.
  // False if it has to wait for stencils or for room.
  bool stitch(Block& block, Virtual address, Mode mode);
  // Lets an edge that has led to the stitched `block` go straight there from now on.
  void link(Site& edge, const Block& block);
  // Whatever still leads to its code finds the block's successor instead.
  void unstitch(Block& block);
  TargetTable& targets(Mode mode) { return *targets_for(mode).table; }
  // Takes the address of stitched code for its entry point.
  RegionCode enter() const { return enter_; }

  bool is_full() const;
  // Only while no CPU runs, and no block is stitched.
  void clear();

 private:
  struct Targets {
    std::uint64_t mode;
    TargetTable* table;
    std::byte* look_up;
  };
  struct LinkedDetour {
    std::byte* distance;
    const std::byte* way_out;  // where it led before
  };
  // In the block that is being stitched.
  struct Position {
    const Block& block;
    std::int64_t offset;
    std::size_t index;
  };

  void place_shared_glue();
  Targets& targets_for(Mode mode);
  Site& add_site(const Site& site);
  std::byte* leave_by(const Site& site);
  Block* neighbour(const Block& block, std::int64_t offset);

  // Gives the offset in the page at which the block goes on, if its code ends without a jump.
  std::optional<std::int64_t> emit_block(Block& block, Mode mode);
  bool emit_stencils(const Position& at, const PlannedInstruction& plan);
  bool emit(const Stencil& stencil, HoleValues holes);
  Site& step_site(const Position& at, FlagsKind flags_kind);
  void emit_far_edge(Arena& arena, std::int64_t offset);
  void aim_at(std::byte* distance, const Block& from, std::int64_t offset);

  CodeCache& blocks_;
  StencilStore& store_;
  const EngineOptions& options_;
  EngineStatistics& statistics_;
  const Glue& glue_ = Glue::get();
  Arena hot_;
  Arena cold_;
  Arena data_;
  RegionCode enter_ = nullptr;
  std::int64_t leave_ = 0;
  std::int64_t stopped_ = 0;
  std::int64_t step_ = 0;
  std::int64_t missed_ = 0;
  std::vector<Targets> targets_;
  std::vector<PlannedInstruction> planned_;
  // By Block::stitched. They are unlinked when that goes, so no detour leads to another.
  std::unordered_multimap<const Site*, LinkedDetour> detours_to_;
};

}  // namespace cpu
