#include "cpu-model/jit/horizons.h"

#include <algorithm>

namespace cpu {
namespace {

constexpr std::size_t kUnseen = ~std::size_t{0};
constexpr std::size_t kOpen = kUnseen - 1;

}  // namespace

Horizons::Horizons(std::span<const RegionBlock> blocks)
    : steps_(blocks.size()), finished_at_(blocks.size(), kUnseen) {
  for (std::uint32_t block = 0; block < blocks.size(); ++block) visit(blocks, block);
}

void Horizons::visit(std::span<const RegionBlock> blocks, std::uint32_t block) {
  if (finished_at_[block] != kUnseen) return;
  finished_at_[block] = kOpen;
  std::uint64_t longest = 0;
  for (const std::uint32_t next : blocks[block].successors) {
    visit(blocks, next);
    if (finished_at_[next] != kOpen) longest = std::max(longest, steps_[next]);
  }
  steps_[block] = longest + blocks[block].instructions.size();
  finished_at_[block] = finished_++;
}

}  // namespace cpu
