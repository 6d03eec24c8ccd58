// The stencils at hand. One that is not comes from the disk cache, or is made on another thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "cpu-model/engine.h"
#include "cpu-model/jit/disk_cache.h"
#include "cpu-model/jit/linker.h"
#include "cpu-model/jit/stencils/shape.h"
#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

class StencilStore {
 public:
  struct Answer {
    const Stencil* stencil = nullptr;  // with its data and natives filled in
    bool is_coming = false;            // otherwise, null means that there will be none
  };

  struct Options {
    bool waits = false;  // for each stencil that is being made
    bool models_cache = false;
  };

  StencilStore(DiskCache& disk, Options options, EngineStatistics& statistics);

  Answer find(const Shape& shape, const MatchingProbes* probes);
  void add_probe_bitcode(std::span<const std::byte> bitcode);
  bool is_full() const;
  // Only while no block is stitched.
  void clear();

 private:
  struct Order {
    Shape shape;
    const MatchingProbes* probes = nullptr;
    std::vector<std::byte> key;
    const std::atomic<std::uint32_t>* asked = nullptr;
    std::optional<Stencil> stencil = std::nullopt;
    double seconds = 0;
  };
  struct Entry {
    std::optional<Stencil> stencil;
    bool is_coming = false;
    std::atomic<std::uint32_t> asked = 0;  // what is asked for most is made first
  };
  struct Hash {
    std::size_t operator()(const Shape& shape) const;
  };

  Answer obtain(const Shape& shape, const MatchingProbes* probes);
  void collect();
  void admit(Entry& entry, std::optional<Stencil> stencil);
  void work(const std::stop_token& stop);

  DiskCache& disk_;
  const Options options_;
  EngineStatistics& statistics_;
  std::unordered_map<Shape, Entry, Hash> entries_;
  // Of those that are settled, by hash: one look at memory instead of three.
  struct alignas(64) Recent {
    Shape shape = {.stand_ins = kOpenOperands + 1};  // which none has
    const Stencil* stencil = nullptr;
  };
  std::vector<Recent> recent_;
  Linker linker_;
  std::uint64_t bitcode_hash_ = 0;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<std::span<const std::byte>> probe_bitcode_;
  std::deque<Order> orders_;
  std::vector<Order> made_;
  std::atomic<bool> has_made_ = false;
  std::jthread maker_;
};

}  // namespace cpu
