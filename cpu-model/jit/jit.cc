#include "cpu-model/jit/jit.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <ranges>
#include <utility>

#include "cpu-model/check.h"
#include "cpu-model/core/core.h"
#include "cpu-model/core/mmu.h"
#include "cpu-model/jit/lockstep.h"
#include "cpu-model/jit/loop_finder.h"
#include "cpu-model/jit/region_former.h"
#include "cpu-model/jit/stays.h"

namespace cpu {
namespace {

constexpr std::size_t kRegionBytes = 16U << 20;
constexpr std::size_t kMostLookUps = 32;  // in the disk cache, for each trace
// While a compiler is busy, a block asks again after this many runs.
constexpr std::uint64_t kRunsBetweenAsking = 100;
constexpr Steps kTraceLength = 12'000;
// Traces grow rarer while they find nothing.
constexpr Steps kFewestBetweenTraces = 2'000'000;
constexpr Steps kMostBetweenTraces = 48'000'000;
// The steps that a loop must have taken. The second repays compiling it.
constexpr std::uint64_t kHotWithSpareCore = 4'000'000;
constexpr std::uint64_t kHotWithout = 150'000'000;
constexpr Steps kFewestBetweenReviews = 16'000'000;
constexpr std::uint64_t kFewestStepsToReopen = kTraceLength / 10;

Tiers tiers_of(const EngineOptions& options) {
  return options.engine == Engine::kLockstep ? Tiers::kRegions : options.tiers;
}

void tell_blocks(Region& region) {
  for (Block* source : region.sources) {
    // A block may be in a region twice, by two virtual addresses.
    if (source->regions.empty() || source->regions.back() != &region) {
      source->regions.push_back(&region);
    }
  }
}

}  // namespace

Jit::Jit(Core& core, const EngineOptions& options)
    : core_(core),
      options_(options),
      tiers_(tiers_of(options)),
      disk_(options.cache_folder),
      stencils_(disk_,
                {.waits = options.wait_for_compiler, .models_cache = core.cache() != nullptr},
                statistics_),
      stitcher_(core.code(), stencils_, options_, statistics_),
      between_traces_(kFewestBetweenTraces),
      compiler_(options),
      kept_regions_(disk_, core.cache() != nullptr),
      linker_(kRegionBytes) {}

std::uint64_t Jit::first_threshold(const EngineOptions& options) {
  return tiers_of(options) == Tiers::kRegions ? options.hot_threshold : options.warm_threshold;
}

void Jit::consider(Cpu& cpu, Block& block) {
  block.compile_at = block.runs + kRunsBetweenAsking;
  if (block.compiled) return;
  if (tiers_ == Tiers::kRegions) return consider_for_region(cpu, block);
  stitcher_.stitch(block, Virtual(cpu.rip()), cpu.mode);
}

void Jit::consider_for_region(Cpu& cpu, Block& block) {
  if (!collect_from_compiler(/*wait=*/false) || block.compiled) return;
  compile(form_region(Virtual(cpu.rip()), {&block, block.runs}, [&](Virtual address) {
    const std::optional<Physical> physical = cpu.mmu().cached_code(address);
    Block* found = physical ? core_.code().find(cpu.mode.key(*physical)) : nullptr;
    return Sighting{found, found != nullptr ? found->runs : 0};
  }));
}

bool Jit::wants_trace() const {
  return tiers_ == Tiers::kBoth && !compiling_ &&
         statistics_.compiled_steps - traced_at_ >= between_traces_;
}

void Jit::look_for_loops(Cpu& cpu) {
  traced_at_ = statistics_.compiled_steps;
  cpu.deadline = std::min(cpu.deadline, cpu.icount + kTraceLength);
  trace_.clear();
  dispatch_traced(cpu, trace_);
  review_regions();
  TraceProfile profile(trace_, core_.code());
  if (load_regions(profile)) {
    between_traces_ = kFewestBetweenTraces / 4;
    return;
  }
  Loop loop = profile.find_loop();
  const auto steps = static_cast<std::uint64_t>(loop.share * static_cast<double>(between_traces_));
  between_traces_ = std::min(between_traces_ + (between_traces_ / 2), kMostBetweenTraces);
  if (!loop.region) return;
  // Once may be chance.
  const std::uint64_t heat_before = loop.region->sources[0]->heat;
  for (Block* block : loop.region->sources) block->heat += steps;
  const bool is_free = host_load_.has_spare_core();
  if (is_free) between_traces_ = kFewestBetweenTraces;
  if (heat_before != 0 && heat_before + steps >= (is_free ? kHotWithSpareCore : kHotWithout)) {
    compile(std::move(loop.region));
  }
}

void Jit::review_regions() {
  if (traced_at_ - reviewed_at_ < kFewestBetweenReviews) return;
  reviewed_at_ = traced_at_;
  std::vector<Region*> visited;
  for (const Visit& visit : trace_) {
    for (Region* region : visit.block->regions) {
      if (std::ranges::count(visited, region) == 0) visited.push_back(region);
    }
  }
  for (Region* region : visited) {
    // The one that is being compiled belongs to the other thread.
    if (region != compiling_.get() && region->compiled.code != nullptr) review(*region);
  }
}

// An entry that served one loop may be a block that much else runs through, such as a kernel's
// thunk for returns. All of that would then go by way of the region.
void Jit::review(Region& region) {
  const std::vector<Stays> by_entry = stays_in(region, trace_);
  for (std::uint32_t index = 0; index < by_entry.size(); ++index) {
    Block& source = *region.sources[index];
    const Stays& stays = by_entry[index];
    if (source.compiled.code == region.compiled.code && stays.waste_time()) {
      ++statistics_.entries_closed;
      source.compiled = {};
      source.compile_at = source.runs;
    } else if (source.stitched != nullptr && region.compiled.entries[index] &&
               stays.steps >= kFewestStepsToReopen && stays.repay_entering()) {
      open_entry(region, index);
    }
  }
}

void Jit::open_entry(const Region& region, std::uint32_t index) {
  Block& source = *region.sources[index];
  stitcher_.unstitch(source);
  const CompiledRegion& compiled = region.compiled;
  if (!source.compiled) source.compiled = {compiled.code, compiled.entries[index].value()};
}

bool Jit::load_regions(TraceProfile& profile) {
  const std::uint64_t before = statistics_.regions_loaded;
  for (const Visit& head : profile.busiest() | std::views::take(kMostLookUps)) {
    if (!head.block->regions.empty()) continue;
    const Mode mode = Mode::of_key(head.block->key);
    std::unique_ptr<Region> region =
        kept_regions_.find(*head.block, head.address,
                           [&](Virtual address) { return profile.block_at(address, mode); });
    if (!region) continue;
    ++statistics_.regions_loaded;
    tell_blocks(*region);
    install(std::move(region));
  }
  return statistics_.regions_loaded != before;
}

void Jit::compile(std::unique_ptr<Region> region) {
  compiling_ = std::move(region);
  compiling_->models_cache = core_.cache() != nullptr;
  tell_blocks(*compiling_);
  effort_ = std::async(std::launch::async, [this, region = compiling_.get()] {
    const auto start = std::chrono::steady_clock::now();
    compiler_.compile(*region, region->compiled);
    if (tiers_ == Tiers::kBoth) kept_regions_.keep(*region);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return Effort{.seconds = taken.count(), .times = ThreadTimes::of_this_thread()};
  });
  if (options_.wait_for_compiler) collect_from_compiler(/*wait=*/true);
}

bool Jit::collect_from_compiler(bool wait) {
  if (!compiling_) return true;
  if (!wait && effort_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return false;
  }
  const Effort effort = effort_.get();
  statistics_.compile_seconds += effort.seconds;
  host_load_.note(effort.times);
  install(std::move(compiling_));
  return true;
}

void Jit::install(std::unique_ptr<Region> region) {
  if (region->sources.empty()) return;  // the code changed meanwhile
  linker_.link(*region, region->compiled);
  const CompiledRegion& compiled = region->compiled;
  if (compiled.code == nullptr) {
    ++statistics_.regions_refused;
  } else {
    ++statistics_.regions_compiled;
    statistics_.instructions_inlined += compiled.instructions_inlined;
    statistics_.instructions_called += compiled.calls.size();
  }
  for (std::uint32_t index = 0; index < region->blocks.size(); ++index) {
    Block& source = *region->sources[index];
    source.compile_at = source.runs + core_.hot_threshold();
    if (compiled.code != nullptr && compiled.entries[index]) open_entry(*region, index);
  }
  if (options_.on_code && compiled.code != nullptr) {
    options_.on_code({region->base,
                      region->mode.user(),
                      /*is_region=*/true,
                      {reinterpret_cast<const std::byte*>(compiled.code), compiled.code_size}});
  }
  installed_.emplace(region.get(), std::move(region));
}

Resume Jit::run(Cpu& cpu, const Block& block) {
  const std::uint64_t start = cpu.icount;
  cpu.region_exit = 0;
  const Resume resume =
      options_.engine == Engine::kLockstep
          ? run_checked(cpu, block)
          : block.compiled.code(&cpu, std::bit_cast<std::uint64_t>(block.compiled.point));
  if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  statistics_.compiled_steps += cpu.icount - start;
  if (std::bit_cast<Exit>(cpu.region_exit).kind == Exit::kSide) ++statistics_.side_exits;
  return resume;
}

Resume Jit::run_checked(Cpu& cpu, const Block& block) {
  const Region& region = region_of(block);
  return run_in_lockstep(cpu, region, block.compiled.point, [&](CompiledRegion& stepping) {
    collect_from_compiler(/*wait=*/true);
    compiler_.compile(region, stepping, /*single_steps=*/true);
    linker_.link(region, stepping);
  });
}

const Region& Jit::region_of(const Block& entry) const {
  // The one that is being compiled belongs to the other thread.
  const auto found = std::ranges::find_if(entry.regions, [&](const Region* region) {
    return region != compiling_.get() && region->compiled.code == entry.compiled.code;
  });
  check(found != entry.regions.end(), "an entry belongs to a region");
  return **found;
}

void Jit::forget(Block& retired) {
  stitcher_.unstitch(retired);
  while (!retired.regions.empty()) discard(*retired.regions.back());
}

void Jit::interpret_again(Block& stitched) {
  stitcher_.unstitch(stitched);
  stitched.compile_at = stitched.runs + core_.hot_threshold();
}

void Jit::discard(Region& region) {
  ++statistics_.regions_invalidated;
  auto installed = installed_.extract(&region);
  for (Block* source : std::exchange(region.sources, {})) {
    std::erase(source->regions, &region);
    source->compile_at = source->runs + core_.hot_threshold();
    if (installed && source->compiled.code == region.compiled.code) source->compiled = {};
  }
  if (installed) discarded_.push_back(std::move(installed.mapped()));
}

void Jit::tidy() {
  collect_from_compiler(/*wait=*/false);
  if (linker_.is_full() || stitcher_.is_full() || stencils_.is_full()) {
    ++statistics_.evictions;
    core_.code().clear();
    stitcher_.clear();
    linker_.clear();
    if (stencils_.is_full()) stencils_.clear();
  }
  discarded_.clear();
}

void Jit::add_probe_bitcode(std::span<const std::byte> bitcode) {
  collect_from_compiler(/*wait=*/true);
  compiler_.add_probe_bitcode(bitcode);
  stencils_.add_probe_bitcode(bitcode);
  kept_regions_.add_probe_bitcode(bitcode);
}

EngineStatistics Jit::statistics() const {
  return statistics_;
}

}  // namespace cpu
