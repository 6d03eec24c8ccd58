// Inlines the cache model's probe. In the bitcode each access leaves an annotation with its entry
// for the trace (core/linear_access.h).
#pragma once

#include <vector>

#include "cpu-model/cache_trace.h"
#include "cpu-model/jit/fragment.h"

namespace cpu {

class CacheUses {
 public:
  // Takes the annotations out of the fragment. With no model, nothing comes in their place.
  CacheUses(Fragment& fragment, bool models_cache);

  // After the fragment's check. The entries are appended once no side exit can follow, and count as
  // an effect, so that no later one repeats the instruction. False if they cannot be.
  bool append_at_finish();

 private:
  Fragment& fragment_;
  std::vector<llvm::AllocaInst*> entries_;  // in the order of the accesses
  bool is_in_loop_ = false;
};

}  // namespace cpu
