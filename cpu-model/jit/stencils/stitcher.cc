#include "cpu-model/jit/stencils/stitcher.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>

namespace cpu {
namespace {

constexpr std::size_t kHotBytes = 40U << 20;
constexpr std::size_t kColdBytes = 16U << 20;
constexpr std::size_t kDataBytes = 24U << 20;
// More than the largest block needs, with a table of targets.
constexpr std::size_t kReserve = 2U << 20;
constexpr std::size_t kLargestStencil = 16U << 10;
constexpr std::size_t kMostBlocksInRow = 32;
constexpr std::int64_t kNoFrame = -1;
// A page may map another frame in each process, and writing to code is slow. So a far edge follows
// its first misses, and after those only one in a long while.
constexpr std::uint8_t kMissesFollowed = 16;
constexpr std::uint8_t kMostMisses = 255;

bool is_in_page(std::int64_t offset) {
  return static_cast<std::uint64_t>(offset) < kPageSize;
}

const std::byte* target_of(const std::byte* distance) {
  std::int32_t bytes = 0;
  std::memcpy(&bytes, distance, sizeof bytes);
  return distance + sizeof bytes + bytes;
}

std::int64_t number_of_frame(Physical address) {
  return static_cast<std::int64_t>(address.page_number());
}

bool is_indirect(Flow flow) {
  return flow >= Flow::kIndirectJump && flow <= Flow::kReturn;
}

}  // namespace

Stitcher::Stitcher(CodeCache& blocks, StencilStore& store, const EngineOptions& options,
                   EngineStatistics& statistics)
    : blocks_(blocks),
      store_(store),
      options_(options),
      statistics_(statistics),
      hot_(kHotBytes, Arena::Use::kCode),
      cold_(kColdBytes, Arena::Use::kCode),
      data_(kDataBytes, Arena::Use::kData) {
  place_shared_glue();
}

void Stitcher::place_shared_glue() {
  const auto joined = [this](const Stencil& glue, auto* function) {
    return number_of(place(glue, hot_, {{Hole::kWide, std::bit_cast<std::int64_t>(function)}}));
  };
  enter_ = std::bit_cast<RegionCode>(place(glue_.enter, hot_, {}));
  leave_ = joined(glue_.leave, &leave_at_site);
  stopped_ = joined(glue_.stopped, &leave_after_step);
  step_ = joined(glue_.step, &step_at_site);
  missed_ = joined(glue_.missed, &leave_for_target);
}

bool Stitcher::is_full() const {
  return !hot_.has_room(kReserve) || !cold_.has_room(kReserve) || !data_.has_room(kReserve);
}

void Stitcher::clear() {
  for (Arena* arena : {&hot_, &cold_, &data_}) arena->clear();
  targets_.clear();
  place_shared_glue();
}

Stitcher::Targets& Stitcher::targets_for(Mode mode) {
  const std::uint64_t key = mode.key(Physical());
  const auto found = std::ranges::find(targets_, key, &Targets::mode);
  if (found != targets_.end()) return *found;
  auto* table = std::construct_at(
      reinterpret_cast<TargetTable*>(data_.take(sizeof(TargetTable), alignof(std::uint64_t))));
  constexpr std::size_t kCacheLine = 64;
  cold_.take(0, kCacheLine);
  std::byte* look_up =
      place(glue_.look_up, cold_, {{Hole::kImmediate, number_of(table)}, {Hole::kExit, missed_}});
  return targets_.emplace_back(Targets{key, table, look_up});
}

Site& Stitcher::add_site(const Site& site) {
  return *std::construct_at(reinterpret_cast<Site*>(data_.take(sizeof site, alignof(Site))), site);
}

std::byte* Stitcher::leave_by(const Site& site) {
  return place(glue_.leave_at_site, cold_,
               {{Hole::kImmediate, number_of(&site)}, {Hole::kTaken, leave_}});
}

Block* Stitcher::neighbour(const Block& block, std::int64_t offset) {
  return blocks_.find(block.key - block.address.page_offset() + offset);
}

bool Stitcher::stitch(Block& block, Virtual address, Mode mode) {
  if (is_full() || !plan(block, mode, store_, planned_)) return false;
  targets_for(mode);
  const std::byte* const start = hot_.top();
  Block* last = &block;
  std::optional<std::int64_t> onward = emit_block(block, mode);
  for (std::size_t count = 1; onward && count < kMostBlocksInRow && !is_full(); ++count) {
    Block* next = neighbour(*last, *onward);
    if (next == nullptr || next->compiled || next->runs < block.runs / 4 ||
        !plan(*next, mode, store_, planned_)) {
      break;
    }
    onward = emit_block(*(last = next), mode);
  }
  if (onward) aim_at(place(glue_.jump, hot_, {}) + 1, *last, *onward);
  if (options_.on_code) options_.on_code({address, mode.user(), false, {start, hot_.top()}});
  return true;
}

std::optional<std::int64_t> Stitcher::emit_block(Block& block, Mode mode) {
  Position at = {block, static_cast<std::int64_t>(block.address.page_offset()), 0};
  const auto steps = static_cast<std::uint8_t>(block.instructions.size());
  block.stitched = &add_site({.code = hot_.top(),
                              .offset = static_cast<std::uint16_t>(at.offset),
                              .prepaid = steps,
                              .kind = Site::Kind::kLate});
  block.compiled = {enter_, std::bit_cast<EntryPoint>(hot_.top())};
  const std::int64_t late = number_of(leave_by(*block.stitched));
  place(glue_.begin_block, hot_, {{Hole::kImmediate, steps}, {Hole::kExit, late}});
  if (block.second_frame) {
    place(glue_.check_next_page, hot_,
          {{Hole::kFrame, number_of_frame(*block.second_frame)}, {Hole::kExit, late}});
  }
  statistics_.instructions_stitched += steps;

  const Instruction& last = block.instructions.back();
  bool is_inlined = false;
  for (; at.index < steps; at.offset += block.instructions[at.index++].size()) {
    is_inlined = emit_stencils(at, planned_[at.index]);
    if (is_inlined) continue;
    place(glue_.step_here, hot_,
          {{Hole::kImmediate, number_of(&step_site(at, planned_[at.index].flags_kind))},
           {Hole::kTaken, step_},
           {Hole::kExit, stopped_}});
  }
  // A step comes back only if it went on to the next instruction.
  const Flow flow = is_inlined ? last.flow() : Flow::kNext;
  if (is_indirect(flow)) {
    place(glue_.jump_to_rdi, hot_, {{Hole::kTaken, number_of(targets_for(mode).look_up)}});
    return std::nullopt;
  }
  const bool jumps = flow == Flow::kJump || flow == Flow::kCall;
  const std::int64_t onward = at.offset + (jumps ? last.displacement() : 0);
  if (is_in_page(onward)) return onward;
  emit_far_edge(hot_, onward);
  return std::nullopt;
}

Site& Stitcher::step_site(const Position& at, FlagsKind flags_kind) {
  return add_site({.instruction = &at.block.instructions[at.index],
                   .offset = static_cast<std::uint16_t>(at.offset),
                   .prepaid = static_cast<std::uint8_t>(at.block.instructions.size() - at.index),
                   .flags_kind = flags_kind});
}

bool Stitcher::emit_stencils(const Position& at, const PlannedInstruction& plan) {
  const Instruction& instruction = at.block.instructions[at.index];
  const Flow flow = instruction.flow();
  const std::int64_t target = at.offset + instruction.size() + instruction.displacement();
  constexpr std::int64_t kFarthest = (std::int64_t{1} << 31) - 1;
  if (plan.stencil == nullptr || plan.stencil->code.size() > kLargestStencil ||
      (flow >= Flow::kConditional && flow <= Flow::kCall && target > kFarthest)) {
    return false;
  }
  std::byte* const start = hot_.top();
  if (plan.tests_cues) {
    for (const InstructionProbe& probe : instruction.probes->before) {
      for (const Cue& cue : probe.cues) place_test(cue, hot_, number_of(cold_.top()));
    }
  }
  const bool has_address =
      plan.address_stencil == nullptr || emit(*plan.address_stencil, plan.address.holes);
  std::byte* const code = hot_.top();
  HoleValues holes = plan.shaped.holes;
  holes[Hole::kExit] = number_of(cold_.top());
  if (!has_address || !emit(*plan.stencil, holes)) {
    hot_.rewind(start);
    return false;
  }
  if (plan.may_exit()) {
    // What follows a branch's stencil is for the branch that is taken.
    const bool branches = flow != Flow::kNext && flow != Flow::kConditional;
    place(glue_.step_aside, cold_,
          {{Hole::kImmediate, number_of(&step_site(at, plan.flags_kind))},
           {Hole::kTaken, step_},
           {Hole::kNext, branches ? stopped_ : number_of(hot_.top())},
           {Hole::kExit, stopped_}});
  }
  for (const Patch& patch : plan.stencil->patches) {
    if (patch.hole == Hole::kTaken) aim_at(code + patch.at, at.block, target);
  }
  return true;
}

bool Stitcher::emit(const Stencil& stencil, HoleValues holes) {
  std::byte* code = hot_.take(stencil.code.size());
  std::ranges::copy(stencil.code, code);
  holes[Hole::kNext] = number_of(hot_.top());
  return std::ranges::all_of(
      stencil.patches, [&](const Patch& patch) { return patch.apply(code, holes[patch.hole]); });
}

void Stitcher::emit_far_edge(Arena& arena, std::int64_t offset) {
  const std::int64_t in_page = offset & static_cast<std::int64_t>(kPageSize - 1);
  std::byte* code = place(glue_.change_page, arena,
                          {{Hole::kImmediate, offset - in_page}, {Hole::kFrame, kNoFrame}});
  const std::int64_t unlinked =
      number_of(leave_by(add_site({.code = code,
                                   .offset = static_cast<std::uint16_t>(in_page),
                                   .kind = Site::Kind::kFarEdge})));
  refill(glue_.change_page, code, {{Hole::kExit, unlinked}, {Hole::kTaken, unlinked}});
}

void Stitcher::aim_at(std::byte* distance, const Block& from, std::int64_t offset) {
  if (!is_in_page(offset)) {
    aim(distance, cold_.top());
    return emit_far_edge(cold_, offset);
  }
  const Block* to = neighbour(from, offset);
  aim(distance, to != nullptr && to->stitched != nullptr
                    ? to->stitched->code
                    : leave_by(add_site({.code = distance,
                                         .offset = static_cast<std::uint16_t>(offset),
                                         .kind = Site::Kind::kNearEdge})));
}

void Stitcher::link(Site& edge, const Block& block) {
  ++statistics_.unlinked_jumps;
  if (edge.kind == Site::Kind::kFarEdge) {
    if (++edge.misses == kMostMisses) edge.misses = kMissesFollowed;
    if (edge.misses > kMissesFollowed) return;
    return refill(glue_.change_page, edge.code,
                  {{Hole::kFrame, number_of_frame(block.address)},
                   {Hole::kTaken, number_of(block.stitched->code)}});
  }
  if (edge.kind == Site::Kind::kDetour) {
    detours_to_.emplace(block.stitched, LinkedDetour{edge.code, target_of(edge.code)});
  }
  aim(edge.code, block.stitched->code);
}

// Its check of the deadline becomes an edge to its own address.
void Stitcher::unstitch(Block& block) {
  Site* site = std::exchange(block.stitched, nullptr);
  if (site == nullptr) return;
  block.compiled = {};
  while (const auto detour = detours_to_.extract(site)) {
    aim(detour.mapped().distance, detour.mapped().way_out);
  }
  const std::byte* way_out =
      target_of(site->code + glue_.begin_block.code.size() - sizeof(std::int32_t));
  std::ranges::copy(glue_.jump.code, site->code);
  aim(++site->code, way_out);
  site->prepaid = 0;
  site->kind = Site::Kind::kDetour;
}

}  // namespace cpu
