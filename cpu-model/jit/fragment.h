// One guest instruction with its probes, as a function of the Cpu, on its way into a region.
//
// It either finishes, or takes a side exit having changed nothing but registers that the region
// keeps in SSA values and so can take back. The interpreter then does the instruction afresh.
#pragma once

#include <llvm/IR/Function.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/ValueHandle.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace cpu {

struct Fragment {
  struct Eraser {
    void operator()(llvm::Function* unwanted) const { unwanted->eraseFromParent(); }
  };
  // A load or store of state that lives in SSA values, or in the vector temporary.
  struct StateAccess {
    llvm::Use* pointer;
    std::int64_t offset;
  };

  // Takes the Cpu, and a flag to set if it is a conditional branch that is taken.
  std::unique_ptr<llvm::Function, Eraser> function;
  llvm::BasicBlock* probes = nullptr;  // dominates all that is not the instruction's own
  llvm::BasicBlock* finish = nullptr;
  llvm::BasicBlock* side_exit = nullptr;
  std::vector<llvm::WeakVH> events;  // what its probes are shown

  std::vector<StateAccess> slot_accesses;
  std::vector<StateAccess> temporary_accesses;
  std::vector<StateAccess> vector_accesses;
  bool chooses_vector_register = false;  // while it runs, so that an access may be to another
  std::vector<llvm::LoadInst*> fast_view_loads;
  std::vector<llvm::Instruction*> guest_writes;
  bool has_effect = false;  // one that a later side exit cannot take back
};

// Moves its blocks to the end of `function`, with these for its arguments. Gives the first.
llvm::BasicBlock& move_into(llvm::Function& function, Fragment& fragment, llvm::Value* cpu,
                            llvm::Value* taken);

}  // namespace cpu
