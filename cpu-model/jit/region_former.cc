#include "cpu-model/jit/region_former.h"

#include <algorithm>
#include <map>
#include <queue>
#include <utility>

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
  RegionFormer(Virtual base, const Profile& profile) : profile_(profile) { region_->base = base; }

  std::unique_ptr<Region> form(Sighting head) {
    region_->mode = Mode::of_key(head.block->key);
    admit({head.block, head.runs, 0});
    while (!candidates_.empty()) {
      const Candidate next = candidates_.top();
      candidates_.pop();
      if (!indices_.contains(next.offset) && has_room_for(*next.block)) admit(next);
    }
    link();
    return std::move(region_);
  }

 private:
  struct Candidate {
    Block* block;
    std::uint64_t runs;
    std::int64_t offset;
    bool operator<(const Candidate& other) const { return runs < other.runs; }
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

  void admit(const Candidate& candidate) {
    Block& block = *candidate.block;
    const std::int64_t offset = candidate.offset;
    indices_[offset] = region_->blocks.size();
    region_->add(block, static_cast<std::int32_t>(offset)).runs = candidate.runs;
    for (const std::int64_t target : targets_of(block, offset)) propose(target);
    if (ends_in_call(block)) propose(offset + block.size);
  }

  void propose(std::int64_t offset) {
    if (offset < -kFarthest || offset > kFarthest) return;
    const auto [block, runs] = profile_(region_->base + offset);
    if (block != nullptr && block->key == region_->mode.key(block->address) &&
        runs > region_->blocks[0].runs / kJoiningDiscount) {
      candidates_.push({block, runs, offset});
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

  const Profile& profile_;
  std::unique_ptr<Region> region_ = std::make_unique<Region>();
  std::map<std::int64_t, std::uint32_t> indices_;
  std::priority_queue<Candidate> candidates_;
  std::size_t copied_ = 0;
};

}  // namespace

std::unique_ptr<Region> form_region(Virtual base, Sighting head, const Profile& profile) {
  return RegionFormer(base, profile).form(head);
}

}  // namespace cpu
