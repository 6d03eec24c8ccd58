#include "cpu-model/jit/jit.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "cpu-model/check.h"
#include "cpu-model/core/core.h"
#include "cpu-model/jit/lockstep.h"
#include "cpu-model/jit/region_former.h"

namespace cpu {
namespace {

constexpr std::size_t kMostInstructions = 500'000;  // roughly 100 MB of code and copies
// While the compiler is busy, a hot block asks again after this many runs.
constexpr std::uint64_t kRunsBetweenAsking = 200;
// Once it is free, the first hot block to run this many more times is compiled next.
constexpr std::uint64_t kRunsToWin = 2000;
// By then, interpreting a block's region has taken about as long as compiling it would.
constexpr std::uint64_t kRunsToRepay = 150'000;

}  // namespace

Jit::Jit(Core& core, const EngineOptions& options)
    : core_(core),
      lockstep_(options.engine == Engine::kLockstep),
      wait_for_compiler_(options.wait_for_compiler),
      compiler_(options) {}

void Jit::consider(Cpu& cpu, Block& block) {
  block.compile_at = block.runs + kRunsBetweenAsking;
  if (!collect_from_compiler(/*wait=*/false) || block.compiled) return;
  const bool is_worth_it = host_load_.has_spare_core() || block.runs >= kRunsToRepay;
  if (!wait_for_compiler_ && (!is_worth_it || std::exchange(block.race, races_) != races_)) {
    block.compile_at = block.runs + kRunsToWin;
    return;
  }
  ++races_;
  compiling_ = form_region(cpu, block);
  for (Block* source : compiling_->sources) {
    // A block may be in a region twice, by two virtual addresses.
    if (source->regions.empty() || source->regions.back() != compiling_.get()) {
      source->regions.push_back(compiling_.get());
    }
  }
  effort_ = std::async(std::launch::async, [this, region = compiling_.get()] {
    const auto start = std::chrono::steady_clock::now();
    compiler_.compile(*region, region->compiled);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return Effort{.seconds = taken.count(), .times = ThreadTimes::of_this_thread()};
  });
  if (wait_for_compiler_) collect_from_compiler(/*wait=*/true);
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
  const CompiledRegion& compiled = region->compiled;
  if (compiled.code == nullptr) {
    ++statistics_.regions_refused;
  } else {
    ++statistics_.regions_compiled;
    statistics_.instructions_inlined += compiled.instructions_inlined;
    statistics_.instructions_called += compiled.calls.size();
  }
  if (region->sources.empty()) return;  // the code changed meanwhile
  for (std::uint32_t index = 0; index < region->blocks.size(); ++index) {
    Block& source = *region->sources[index];
    source.compile_at = source.runs + core_.hot_threshold();
    if (compiled.code != nullptr && compiled.entries[index] && !source.compiled) {
      source.compiled = {compiled.code, *compiled.entries[index]};
    }
  }
  installed_instructions_ += region->instruction_count;
  installed_.emplace(region.get(), std::move(region));
}

Resume Jit::run(Cpu& cpu, const Block& block) {
  const std::uint64_t start = cpu.icount;
  const Resume resume =
      lockstep_ ? run_in_lockstep(cpu, region_of(block), block.compiled.point, compiler_,
                                  [this] { collect_from_compiler(/*wait=*/true); })
                : block.compiled.code(&cpu, std::bit_cast<std::uint64_t>(block.compiled.point));
  statistics_.compiled_steps += cpu.icount - start;
  if (std::bit_cast<Exit>(cpu.region_exit).kind == Exit::kSide) ++statistics_.side_exits;
  return resume;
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
  while (!retired.regions.empty()) discard(*retired.regions.back());
}

void Jit::discard(Region& region) {
  ++statistics_.regions_invalidated;
  auto installed = installed_.extract(&region);
  for (Block* source : std::exchange(region.sources, {})) {
    std::erase(source->regions, &region);
    source->compile_at = source->runs + core_.hot_threshold();
    if (installed && source->compiled.code == region.compiled.code) source->compiled = {};
  }
  if (installed) {
    installed_instructions_ -= region.instruction_count;
    discarded_.push_back(std::move(installed.mapped()));
  }
}

void Jit::tidy() {
  collect_from_compiler(/*wait=*/false);
  if (installed_instructions_ > kMostInstructions) core_.code().clear();
  discarded_.clear();
}

void Jit::add_probe_bitcode(std::span<const std::byte> bitcode) {
  collect_from_compiler(/*wait=*/true);
  compiler_.add_probe_bitcode(bitcode);
}

EngineStatistics Jit::statistics() const {
  return statistics_;
}

}  // namespace cpu
