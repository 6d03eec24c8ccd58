#include "cpu-model/jit/stays.h"

#include <llvm/ADT/DenseMap.h>

#include <algorithm>

namespace cpu {

std::vector<Stays> stays_in(const Region& region, std::span<const Visit> trace) {
  llvm::DenseMap<const Block*, std::uint32_t> indices;
  for (std::uint32_t index = 0; index < region.sources.size(); ++index) {
    indices.try_emplace(region.sources[index], index);
  }
  std::vector<Stays> by_entry(region.blocks.size());
  Stays* stay = nullptr;
  const RegionBlock* previous = nullptr;
  for (const Visit& visit : trace) {
    const auto found = indices.find(visit.block);
    if (found == indices.end()) {
      stay = nullptr;
      continue;
    }
    const RegionBlock& block = region.blocks[found->second];
    if (stay == nullptr || std::ranges::count(previous->successors, found->second) == 0) {
      stay = block.is_entry ? &by_entry[found->second] : nullptr;
      if (stay != nullptr) ++stay->count;
    }
    if (stay != nullptr) stay->steps += block.instructions.size();
    previous = &block;
  }
  return by_entry;
}

}  // namespace cpu
