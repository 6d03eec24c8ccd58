// Regions in the disk cache. No two runs form quite the same regions, so one is looked for by any
// block where it can be entered, and is then formed again from the blocks that it had. Its code is
// found by a fingerprint of all that the compiler read, in which no address has a part.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cpu-model/jit/disk_cache.h"
#include "cpu-model/jit/region.h"

namespace cpu {

class RegionCache {
 public:
  // Null if no block is known to begin there.
  using BlockAt = std::function<Block*(Virtual address)>;

  RegionCache(DiskCache& disk, bool models_cache) : disk_(disk), models_cache_(models_cache) {}

  // Only while nothing is being kept.
  void add_probe_bitcode(std::span<const std::byte> bitcode);

  // After compiling, and before linking. Any thread may call it.
  void keep(const Region& region) const;
  // A region that is ready to link, or null.
  std::unique_ptr<Region> find(const Block& entry, Virtual address, const BlockAt& block_at) const;

 private:
  std::vector<std::byte> fingerprint(const Region& region) const;

  DiskCache& disk_;
  bool models_cache_;
  std::uint64_t bitcode_hash_ = 0;
};

}  // namespace cpu
