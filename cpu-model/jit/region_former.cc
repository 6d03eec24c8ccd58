#include "cpu-model/jit/region_former.h"

#include <algorithm>
#include <map>
#include <queue>
#include <utility>

#include "cpu-model/core/core.h"
#include "cpu-model/core/mmu.h"

namespace cpu {
namespace {

// Compiling takes long enough that what is hot may change meanwhile.
constexpr std::size_t kMostInstructions = 400;
// A block joins if it has run at least this fraction as often as the first.
constexpr std::uint64_t kJoiningDiscount = 32;
// Copying a few instructions of other regions saves leaving this one for a short detour.
constexpr std::size_t kMostInstructionsCopied = 32;
constexpr std::int64_t kFarthest = 1 << 30;

class RegionFormer {
 public:
  explicit RegionFormer(Cpu& cpu) : cpu_(cpu) {
    region_->base = Virtual(cpu.rip());
    region_->mode = cpu.mode;
    region_->cache_trace = cpu.cache_trace;
  }

  std::unique_ptr<Region> form(Block& head) {
    admit(head, 0);
    while (!candidates_.empty()) {
      const Candidate next = candidates_.top();
      candidates_.pop();
      if (!indices_.contains(next.offset) && has_room_for(*next.block)) {
        admit(*next.block, next.offset);
      }
    }
    link();
    return std::move(region_);
  }

 private:
  struct Candidate {
    Block* block;
    std::int64_t offset;
    bool operator<(const Candidate& other) const { return block->runs < other.block->runs; }
  };

  static std::vector<std::int64_t> targets_of(const Block& block, std::int64_t offset) {
    const Instruction& last = block.instructions.back();
    const std::int64_t end = offset + block.size;
    switch (last.flow()) {
      case Flow::kNext:
      case Flow::kAnywhere:
        return {end};
      case Flow::kConditional:
        return {end, end + last.displacement()};
      case Flow::kJump:
      case Flow::kCall:
        return {end + last.displacement()};
      default:
        std::vector<std::int64_t> seen;
        for (const std::int64_t distance : block.targets.all()) seen.push_back(offset + distance);
        return seen;
    }
  }

  static bool ends_in_call(const Block& block) {
    const Flow flow = block.instructions.back().flow();
    return flow == Flow::kCall || flow == Flow::kIndirectCall;
  }

  bool has_room_for(const Block& block) {
    const std::size_t size = block.instructions.size();
    if (region_->instruction_count + size > kMostInstructions) return false;
    if (block.regions.empty()) return true;
    if (copied_ + size > kMostInstructionsCopied) return false;
    copied_ += size;
    return true;
  }

  void admit(Block& block, std::int64_t offset) {
    indices_[offset] = region_->blocks.size();
    region_->blocks.push_back(
        {.offset = static_cast<std::int32_t>(offset),
         .instructions = {block.instructions.begin(), block.instructions.end()},
         .frame = block.address.page(),
         .second_frame = block.second_frame,
         .runs = block.runs,
         .successors = {}});
    region_->sources.push_back(&block);
    region_->instruction_count += block.instructions.size();
    for (const std::int64_t target : targets_of(block, offset)) propose(target);
    if (ends_in_call(block)) propose(offset + block.size);
  }

  void propose(std::int64_t offset) {
    if (offset < -kFarthest || offset > kFarthest) return;
    const std::optional<Physical> address = cpu_.mmu().cached_code(region_->base + offset);
    Block* block = address ? cpu_.core.code().find(cpu_.mode.key(*address)) : nullptr;
    if (block != nullptr && block->runs > region_->blocks[0].runs / kJoiningDiscount) {
      candidates_.push({block, offset});
    }
  }

  // Lets each return of the function at `callee` lead to `return_site`.
  void link_returns(std::uint32_t callee, std::uint32_t return_site) {
    std::vector<std::uint32_t> body = {callee};
    for (std::size_t next = 0; next < body.size(); ++next) {
      const Block& source = *region_->sources[body[next]];
      RegionBlock& block = region_->blocks[body[next]];
      if (source.instructions.back().flow() == Flow::kReturn) {
        add_once(block.successors, return_site);
      } else if (!ends_in_call(source)) {
        for (const std::uint32_t successor : block.successors) add_once(body, successor);
      } else if (const auto site = index_at(block.offset + source.size)) {
        add_once(body, *site);
      }
    }
  }

  void link() {
    std::vector<RegionBlock>& blocks = region_->blocks;
    for (std::size_t n = 0; n < blocks.size(); ++n) {
      for (const std::int64_t target : targets_of(*region_->sources[n], blocks[n].offset)) {
        if (const auto index = index_at(target)) add_once(blocks[n].successors, *index);
      }
    }
    for (std::size_t n = 0; n < blocks.size(); ++n) {
      const Block& source = *region_->sources[n];
      const auto site = index_at(std::int64_t{blocks[n].offset} + source.size);
      if (!site || !ends_in_call(source)) continue;
      for (const std::uint32_t callee : std::vector(blocks[n].successors)) {
        link_returns(callee, *site);
      }
    }
  }

  std::optional<std::uint32_t> index_at(std::int64_t offset) const {
    const auto found = indices_.find(offset);
    return found == indices_.end() ? std::nullopt : std::optional(found->second);
  }

  static void add_once(std::vector<std::uint32_t>& list, std::uint32_t index) {
    if (std::ranges::find(list, index) == list.end()) list.push_back(index);
  }

  Cpu& cpu_;
  std::unique_ptr<Region> region_ = std::make_unique<Region>();
  std::map<std::int64_t, std::uint32_t> indices_;
  std::priority_queue<Candidate> candidates_;
  std::size_t copied_ = 0;
};

}  // namespace

std::unique_ptr<Region> form_region(Cpu& cpu, Block& head) {
  return RegionFormer(cpu).form(head);
}

}  // namespace cpu
