#include "cpu-model/jit/region_values.h"

#include <algorithm>
#include <bit>

#include "cpu-model/jit/leave.h"

namespace cpu {

RegionValues::RegionValues(const Region& region)
    : all{0, std::bit_cast<std::uint64_t>(&leave_region),
          std::bit_cast<std::uint64_t>(&leave_checked), std::bit_cast<std::uint64_t>(&note_write)} {
  for (const RegionBlock& block : region.blocks) {
    add(block.frame.value());
    if (block.second_frame) add(block.second_frame->value());
    for (const Instruction& instruction : block.instructions) {
      if (instruction.probes == nullptr) continue;
      for (const auto* list : instruction.probes->lists()) {
        for (const InstructionProbe& probe : *list) {
          add(std::bit_cast<std::uint64_t>(probe.state));
          if (probe.filter.address) add(probe.filter.address->value());
        }
      }
    }
  }
}

std::size_t RegionValues::index_of(std::uint64_t value) const {
  return std::find(all.begin() + kFirstOwn, all.end(), value) - all.begin();
}

void RegionValues::add(std::uint64_t value) {
  uses.push_back(index_of(value));
  if (uses.back() == all.size()) all.push_back(value);
}

}  // namespace cpu
