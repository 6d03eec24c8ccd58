#include "cpu-model/jit/cache_uses.h"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/Local.h>

#include "cpu-model/jit/state_layout.h"

namespace cpu {
namespace {

std::vector<llvm::IntrinsicInst*> annotations_in(llvm::Function& function) {
  std::vector<llvm::IntrinsicInst*> found;
  for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function)) {
    for (llvm::Instruction& instruction : *block) {
      auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (call != nullptr && call->getIntrinsicID() == llvm::Intrinsic::annotation) {
        found.push_back(call);
      }
    }
  }
  return found;
}

bool is_in_loop(llvm::BasicBlock* block) {
  return llvm::any_of(llvm::successors(block), [&](llvm::BasicBlock* next) {
    return llvm::isPotentiallyReachable(next, block);
  });
}

}  // namespace

CacheUses::CacheUses(Fragment& fragment, bool models_cache) : fragment_(fragment) {
  llvm::BasicBlock& start = fragment.function->getEntryBlock();
  for (llvm::IntrinsicInst* annotation : annotations_in(*fragment.function)) {
    llvm::Value* entry = annotation->getArgOperand(0);
    if (models_cache) {
      is_in_loop_ = is_in_loop_ || is_in_loop(annotation->getParent());
      llvm::IRBuilder<> builder(&start, start.begin());
      entries_.push_back(builder.CreateAlloca(builder.getInt64Ty()));
      builder.CreateStore(builder.getInt64(0), entries_.back());
      builder.SetInsertPoint(annotation);
      builder.CreateStore(entry, entries_.back());
    }
    annotation->eraseFromParent();
    llvm::RecursivelyDeleteTriviallyDeadInstructions(entry);
  }
}

bool CacheUses::append_at_finish() {
  if (entries_.empty()) return true;
  if (is_in_loop_ || entries_.size() > CacheTrace::kMostInStep) return false;
  llvm::IRBuilder<> builder(fragment_.finish->getTerminator());
  const StateLayout& layout = StateLayout::get();
  llvm::LoadInst* trace = builder.CreateLoad(
      builder.getPtrTy(), builder.CreatePtrAdd(fragment_.function->getArg(0),
                                               builder.getInt64(layout.cache_trace.offset)));
  trace->setMetadata(llvm::LLVMContext::MD_invariant_load,
                     llvm::MDNode::get(builder.getContext(), {}));
  llvm::Value* cursor = builder.CreatePtrAdd(trace, builder.getInt64(layout.next_in_cache_trace));
  llvm::Value* next = builder.CreateLoad(builder.getPtrTy(), cursor);
  for (llvm::AllocaInst* entry : entries_) {
    builder.CreateStore(builder.CreateLoad(builder.getInt64Ty(), entry), next);
    next = builder.CreateConstInBoundsGEP1_64(builder.getInt64Ty(), next, 1);
  }
  builder.CreateStore(next, cursor);
  fragment_.has_effect = true;
  return true;
}

}  // namespace cpu
