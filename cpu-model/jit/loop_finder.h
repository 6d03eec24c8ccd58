// Finds what is worth a region. Stitched code counts nothing, so now and then the interpreter runs
// a short stretch and leaves a trace. A region pays only where control stays in it, as entering and
// leaving cost more than they do between stitched blocks.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "cpu-model/core/code_cache.h"
#include "cpu-model/core/dispatcher.h"
#include "cpu-model/jit/region_former.h"

namespace cpu {

struct Loop {
  std::unique_ptr<Region> region;  // null if there is none
  double share = 0;                // of the trace's steps
};

// Good only until retired blocks are next freed.
class TraceProfile {
 public:
  TraceProfile(std::span<const Visit> trace, CodeCache& blocks);

  // Of the blocks that ran often and that no region has yet.
  std::span<const Visit> busiest() const { return busiest_; }
  // Around one of those. It is entered only where a loop begins.
  Loop find_loop() const;
  // Whether or not it is in the trace, as long as its page is.
  Block* block_at(Virtual address, Mode mode) const;

 private:
  Sighting sighting_at(Virtual address) const;

  std::span<const Visit> trace_;
  CodeCache& blocks_;
  std::uint64_t steps_ = 0;
  std::unordered_map<std::uint64_t, Sighting> seen_;
  llvm::DenseMap<std::uint64_t, Physical> frames_;
  std::vector<Visit> busiest_;
};

}  // namespace cpu
