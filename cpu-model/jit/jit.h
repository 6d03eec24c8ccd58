// The life of compiled code. A block that has run a few times is stitched from stencils. A loop
// that takes much time becomes a region, on another thread. Either goes when one of its blocks is
// retired.
#pragma once

#include <cstddef>
#include <exception>
#include <future>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "cpu-model/core/block.h"
#include "cpu-model/core/dispatcher.h"
#include "cpu-model/engine.h"
#include "cpu-model/jit/compiler.h"
#include "cpu-model/jit/disk_cache.h"
#include "cpu-model/jit/host_load.h"
#include "cpu-model/jit/linker.h"
#include "cpu-model/jit/region.h"
#include "cpu-model/jit/region_cache.h"
#include "cpu-model/jit/stencils/stitcher.h"
#include "cpu-model/jit/stencils/store.h"

namespace cpu {

class TraceProfile;

class Jit {
 public:
  Jit(Core& core, const EngineOptions& options);

  // How often a new block runs before it is to be considered.
  static std::uint64_t first_threshold(const EngineOptions& options);

  // `block` has run often, and `cpu` is about to interpret it.
  void consider(Cpu& cpu, Block& block);
  bool wants_trace() const;
  // Runs `cpu` for a short stretch, instead of a dispatch.
  void look_for_loops(Cpu& cpu);
  // `block` has compiled code, and `cpu` is at its start.
  Resume run(Cpu& cpu, const Block& block);
  void forget(Block& retired);
  void interpret_again(Block& stitched);
  // Only while no CPU runs.
  void tidy();

  void add_probe_bitcode(std::span<const std::byte> bitcode);
  EngineStatistics statistics() const;
  Stitcher& stitcher() { return stitcher_; }
  // Nothing can unwind through compiled code, so `run` throws it once that has been left.
  void throw_later(std::exception_ptr thrown) { thrown_ = std::move(thrown); }

 private:
  struct Effort {
    double seconds = 0;
    ThreadTimes times;
  };

  void consider_for_region(Cpu& cpu, Block& block);
  void review_regions();
  void review(Region& region);
  void open_entry(const Region& region, std::uint32_t index);
  bool load_regions(TraceProfile& profile);
  void compile(std::unique_ptr<Region> region);
  Resume run_checked(Cpu& cpu, const Block& block);
  // False if it is still at work.
  bool collect_from_compiler(bool wait);
  void install(std::unique_ptr<Region> region);
  void discard(Region& region);
  const Region& region_of(const Block& entry) const;

  Core& core_;
  const EngineOptions options_;
  const Tiers tiers_;
  EngineStatistics statistics_;
  DiskCache disk_;
  StencilStore stencils_;
  Stitcher stitcher_;
  std::vector<Visit> trace_;
  // In compiled steps.
  Steps traced_at_ = 0;
  Steps reviewed_at_ = 0;
  Steps between_traces_;
  Compiler compiler_;
  RegionCache kept_regions_;
  Linker linker_;
  std::unordered_map<const Region*, std::unique_ptr<Region>> installed_;
  std::vector<std::unique_ptr<Region>> discarded_;
  // There is no queue: what is hot when the compiler is free goes next.
  std::unique_ptr<Region> compiling_;
  std::future<Effort> effort_;
  HostLoad host_load_;
  std::exception_ptr thrown_;
};

}  // namespace cpu
