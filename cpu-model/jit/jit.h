#pragma once
#include "cpu-model/core/block.h"
#include "cpu-model/engine.h"
namespace cpu {
class Jit {
 public:
  Jit(Core&, const EngineOptions&) {}
  Resume run(Cpu&, const RegionEntry&) { return Resume::kAnyhow; }
  void consider(Cpu&, Block&) {}
  void forget(Block&) {}
  void tidy() {}
  void add_probe_bitcode(std::span<const std::byte>) {}
  EngineStatistics statistics() const { return {}; }
};
}  // namespace cpu
