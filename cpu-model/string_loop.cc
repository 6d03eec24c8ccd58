#include "cpu-model/string_loop.h"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

#include <cstddef>
#include <vector>

#include "cpu-model/jit/inlining.h"
#include "cpu-model/processors.h"

namespace cpu {
namespace {

// Inlines what has a body. Every other call becomes a jump to `stop`.
void expand(llvm::CallBase& first, llvm::BasicBlock& stop) {
  unsigned inlined = 0;
  std::vector<llvm::CallBase*> calls = {&first};
  while (!calls.empty()) {
    llvm::CallBase* call = calls.back();
    calls.pop_back();
    if (auto* invoke = llvm::dyn_cast<llvm::InvokeInst>(call)) call = llvm::changeToCall(invoke);
    llvm::Function* callee = call->getCalledFunction();
    if (callee != nullptr && callee->isIntrinsic() && !call->doesNotReturn()) continue;
    llvm::InlineFunctionInfo info;
    if (callee != nullptr && !callee->isDeclaration() &&
        (inlined += callee->getInstructionCount()) <= kMostInlinedInstructions &&
        llvm::InlineFunction(*call, info).isSuccess()) {
      calls.insert(calls.end(), info.InlinedCallSites.begin(), info.InlinedCallSites.end());
      continue;
    }
    leave_before(*call, stop);
  }
}

void simplify(llvm::Function& function) {
  llvm::EliminateUnreachableBlocks(function);
  do {
    fold_constants(function);
  } while (llvm::EliminateUnreachableBlocks(function));
}

bool has_lasting_effect(const llvm::Instruction& instruction) {
  const llvm::Value* written = nullptr;
  if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
    written = store->getPointerOperand();
  } else if (const auto* bulk = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction)) {
    written = bulk->getDest();
  } else if (const auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction)) {
    if (intrinsic->isAssumeLikeIntrinsic()) return false;
  }
  return written != nullptr ? !llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(written))
                            : instruction.mayWriteToMemory();
}

// `bool (state, event)`, which is false only if it has done nothing. Null if there can be none.
llvm::Function* make_attempt(llvm::Function& probe) {
  llvm::IRBuilder<> builder(probe.getContext());
  llvm::Function* attempt = llvm::Function::Create(
      llvm::FunctionType::get(builder.getInt1Ty(), {builder.getPtrTy(), builder.getPtrTy()}, false),
      llvm::GlobalValue::InternalLinkage, "attempt", probe.getParent());
  attempt->addFnAttr(llvm::Attribute::AlwaysInline);
  const auto block = [&] { return llvm::BasicBlock::Create(probe.getContext(), "", attempt); };
  builder.SetInsertPoint(block());
  llvm::CallInst* verdict = builder.CreateCall(&probe, {attempt->getArg(0), attempt->getArg(1)});
  llvm::BasicBlock* allowed = block();
  const llvm::WeakVH stop(block());
  builder.CreateCondBr(builder.CreateIsNull(verdict), allowed, llvm::cast<llvm::BasicBlock>(stop));
  llvm::IRBuilder<>(allowed).CreateRet(builder.getTrue());
  llvm::IRBuilder<>(llvm::cast<llvm::BasicBlock>(stop)).CreateRet(builder.getFalse());
  expand(*verdict, *llvm::cast<llvm::BasicBlock>(stop));
  simplify(*attempt);
  if (stop == nullptr) return attempt;
  for (llvm::BasicBlock* earlier : llvm::inverse_depth_first(llvm::cast<llvm::BasicBlock>(stop))) {
    if (llvm::any_of(*earlier, has_lasting_effect)) {
      attempt->eraseFromParent();
      return nullptr;
    }
  }
  return attempt;
}

}  // namespace

void add_string_loop(llvm::Function& probe) {
  llvm::Function* attempt = make_attempt(probe);
  if (attempt == nullptr) return;
  llvm::IRBuilder<> builder(probe.getContext());
  llvm::Type* word = builder.getInt64Ty();
  llvm::Function* loop = llvm::Function::Create(
      llvm::FunctionType::get(word, {builder.getPtrTy(), builder.getPtrTy(), word, word}, false),
      llvm::GlobalValue::ExternalLinkage, probe.getName().str().append(kStringLoopSuffix),
      probe.getParent());
  const auto block = [&] { return llvm::BasicBlock::Create(probe.getContext(), "", loop); };
  llvm::BasicBlock* entry = block();
  llvm::BasicBlock* test = block();
  llvm::BasicBlock* ask = block();
  llvm::BasicBlock* advance = block();
  llvm::BasicBlock* end = block();

  builder.SetInsertPoint(entry);
  llvm::Value* event = builder.CreateAlloca(llvm::ArrayType::get(word, sizeof(ProbeEvent) / 8));
  builder.CreateMemCpy(event, llvm::Align(8), loop->getArg(1), llvm::Align(8), sizeof(ProbeEvent));
  const auto field = [&](std::size_t offset) {
    return builder.CreateConstGEP1_64(builder.getInt8Ty(), event, offset);
  };
  llvm::Value* size = builder.CreateZExt(
      builder.CreateLoad(builder.getInt32Ty(), field(offsetof(ProbeEvent, register_number))), word);
  builder.CreateBr(test);

  builder.SetInsertPoint(test);
  llvm::PHINode* done = builder.CreatePHI(word, 2);
  builder.CreateCondBr(builder.CreateICmpULT(done, loop->getArg(2)), ask, end);

  builder.SetInsertPoint(ask);
  builder.CreateCondBr(builder.CreateCall(attempt, {loop->getArg(0), event}), advance, end);

  builder.SetInsertPoint(advance);
  const auto add = [&](std::size_t offset, llvm::Value* step) {
    builder.CreateStore(builder.CreateAdd(builder.CreateLoad(word, field(offset)), step),
                        field(offset));
  };
  const auto at = [](std::size_t number) { return offsetof(ProbeEvent, registers) + (8 * number); };
  add(offsetof(ProbeEvent, target), size);
  add(at(kRcx), builder.getInt64(-1));
  add(at(kRsi), loop->getArg(3));
  add(at(kRdi), size);
  done->addIncoming(builder.getInt64(0), entry);
  done->addIncoming(builder.CreateAdd(done, builder.getInt64(1)), advance);
  builder.CreateBr(test);

  llvm::IRBuilder<>(end).CreateRet(done);
}

}  // namespace cpu
