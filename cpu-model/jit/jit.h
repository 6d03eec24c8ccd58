// The life of regions: formed when a block gets hot, compiled on another thread while the
// interpreter carries on, entered through their blocks, and dropped when any of those is retired.
#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "cpu-model/core/block.h"
#include "cpu-model/engine.h"
#include "cpu-model/jit/compiler.h"
#include "cpu-model/jit/host_load.h"
#include "cpu-model/jit/region.h"

namespace cpu {

class Jit {
 public:
  Jit(Core& core, const EngineOptions& options);

  // `block` is hot, and `cpu` is about to interpret it.
  void consider(Cpu& cpu, Block& block);
  // `block` has compiled code, and `cpu` is at its start.
  Resume run(Cpu& cpu, const Block& block);
  void forget(Block& retired);
  // Only while no CPU runs.
  void tidy();

  void add_probe_bitcode(std::span<const std::byte> bitcode);
  EngineStatistics statistics() const;

 private:
  struct Effort {
    double seconds = 0;
    ThreadTimes times;
  };

  // False if it is still at work.
  bool collect_from_compiler(bool wait);
  void install(std::unique_ptr<Region> region);
  void discard(Region& region);
  const Region& region_of(const Block& entry) const;

  Core& core_;
  const bool lockstep_;
  const bool wait_for_compiler_;
  EngineStatistics statistics_;
  Compiler compiler_;
  std::unordered_map<const Region*, std::unique_ptr<Region>> installed_;
  std::size_t installed_instructions_ = 0;
  std::vector<std::unique_ptr<Region>> discarded_;
  // There is no queue. Hot blocks race for the compiler, so what is hottest now goes next.
  std::uint64_t races_ = 1;
  std::unique_ptr<Region> compiling_;
  std::future<Effort> effort_;
  HostLoad host_load_;
};

}  // namespace cpu
