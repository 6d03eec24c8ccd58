// Fifth stage: a short list of passes, chosen for what fragments leave behind.
#pragma once

#include <llvm/IR/Function.h>
#include <llvm/Target/TargetMachine.h>

#include "cpu-model/jit/library.h"

namespace cpu {

void optimise(llvm::Function& region, Library& library, llvm::TargetMachine& target);

}  // namespace cpu
