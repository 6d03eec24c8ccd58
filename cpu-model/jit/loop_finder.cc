#include "cpu-model/jit/loop_finder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu-model/jit/horizons.h"
#include "cpu-model/jit/region_former.h"
#include "cpu-model/jit/stays.h"

namespace cpu {
namespace {

constexpr std::uint64_t kFewestRuns = 12;
constexpr std::size_t kMostTries = 3;
constexpr double kLeastShare = 0.04;

void enter_at_loops_only(Region& region) {
  const Horizons horizons(region.blocks);
  for (RegionBlock& block : region.blocks) block.is_entry = false;
  for (std::uint32_t from = 0; from < region.blocks.size(); ++from) {
    for (const std::uint32_t to : region.blocks[from].successors) {
      if (horizons.closes_loop(from, to)) region.blocks[to].is_entry = true;
    }
  }
}

// Keeps the entries that lead to long stays, and gives the steps in those.
std::uint64_t keep_good_entries(Region& region, std::span<const Visit> trace) {
  const std::vector<Stays> by_entry = stays_in(region, trace);
  std::uint64_t steps = 0;
  for (std::size_t index = 0; index < by_entry.size(); ++index) {
    if (by_entry[index].repay_entering()) {
      steps += by_entry[index].steps;
    } else {
      region.blocks[index].is_entry = false;
    }
  }
  return steps;
}

}  // namespace

TraceProfile::TraceProfile(std::span<const Visit> trace, CodeCache& blocks)
    : trace_(trace), blocks_(blocks) {
  for (const Visit& visit : trace) {
    Sighting& sighting = seen_[visit.address.value()];
    sighting = {visit.block, sighting.block == visit.block ? sighting.runs + 1 : 1};
    steps_ += visit.block->instructions.size();
    frames_[visit.address.page_number()] = visit.block->address.page();
  }
  for (const auto& [address, sighting] : seen_) {
    if (sighting.runs >= kFewestRuns && sighting_at(Virtual(address)).block != nullptr &&
        sighting.block->regions.empty() && Mode::of_key(sighting.block->key).is_64_bit()) {
      busiest_.push_back({sighting.block, Virtual(address)});
    }
  }
  std::ranges::sort(busiest_, {}, [this](const Visit& head) {
    return std::pair(~(seen_.at(head.address.value()).runs * head.block->instructions.size()),
                     head.address);
  });
}

Sighting TraceProfile::sighting_at(Virtual address) const {
  const auto found = seen_.find(address.value());
  // A trace may span address spaces, but a region has one frame for each page.
  const bool is_there =
      found != seen_.end() &&
      block_at(address, Mode::of_key(found->second.block->key)) == found->second.block;
  return is_there ? found->second : Sighting();
}

Block* TraceProfile::block_at(Virtual address, Mode mode) const {
  const auto frame = frames_.find(address.page_number());
  return frame == frames_.end() ? nullptr
                                : blocks_.find(mode.key(frame->second + address.page_offset()));
}

Loop TraceProfile::find_loop() const {
  const Profile profile = [this](Virtual address) { return sighting_at(address); };
  std::vector<const Block*> tried;
  std::size_t tries = 0;
  for (const Visit& head : busiest_) {
    if (std::ranges::count(tried, head.block) != 0) continue;
    std::unique_ptr<Region> region = form_region(head.address, profile(head.address), profile);
    enter_at_loops_only(*region);
    const double share =
        static_cast<double>(keep_good_entries(*region, trace_)) / static_cast<double>(steps_);
    if (share >= kLeastShare) return {std::move(region), share};
    if (++tries == kMostTries) break;
    tried.insert(tried.end(), region->sources.begin(), region->sources.end());
  }
  return {};
}

}  // namespace cpu
