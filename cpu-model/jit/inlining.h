// What the JIT and a policy's string loops both do to the IR that they inline.
#pragma once

#include <llvm/IR/Function.h>
#include <llvm/IR/Instruction.h>
#include <llvm/Transforms/Utils/Local.h>

namespace cpu {

// Bounds what one probe, or one instruction function, can pull in.
inline constexpr unsigned kMostInlinedInstructions = 6000;

inline void leave_before(llvm::Instruction& instruction, llvm::BasicBlock& exit) {
  llvm::BasicBlock* block = instruction.getParent();
  // The rest stays, unreachable, because other calls in it may be waiting their turn.
  block->splitBasicBlock(&instruction);
  block->getTerminator()->setSuccessor(0, &exit);
}

inline void fold_constants(llvm::Function& function) {
  for (bool changed = true; changed;) {
    changed = false;
    for (llvm::BasicBlock& block : function) {
      changed |= llvm::SimplifyInstructionsInBlock(&block);
      changed |= llvm::ConstantFoldTerminator(&block, /*DeleteDeadConditions=*/true);
    }
  }
}

}  // namespace cpu
