// Fourth stage: joins a region's fragments into one function, with its entries, its checks of the
// deadline and of code pages, and its exits.
#pragma once

#include <llvm/IR/Module.h>

#include "cpu-model/jit/library.h"
#include "cpu-model/jit/region.h"

namespace cpu {

struct TranslationOptions {
  // For lockstep: report each write to memory, inline no probe, and return after one pass.
  bool checked = false;
  // For finding a difference: stop exactly at the deadline, at the cost of a test per instruction.
  bool single_steps = false;
};

// Fills in `result`, but for its code.
llvm::Function& translate(const Region& region, TranslationOptions options, Library& library,
                          llvm::Module& module, CompiledRegion& result);

}  // namespace cpu
