#include "cpu-model/jit/fragment.h"

namespace cpu {

llvm::BasicBlock& move_into(llvm::Function& function, Fragment& fragment, llvm::Value* cpu,
                            llvm::Value* taken) {
  llvm::Function& source = *fragment.function;
  llvm::BasicBlock& first = source.getEntryBlock();
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(first)) {
    if (llvm::isa<llvm::AllocaInst>(instruction)) {
      instruction.moveBefore(&function.getEntryBlock().front());
    }
  }
  source.getArg(0)->replaceAllUsesWith(cpu);
  source.getArg(1)->replaceAllUsesWith(taken);
  function.splice(function.end(), &source);
  return first;
}

}  // namespace cpu
