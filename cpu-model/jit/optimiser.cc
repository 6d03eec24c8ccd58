#include "cpu-model/jit/optimiser.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

#include <bit>

#include "cpu-model/check.h"
#include "cpu-model/core/fast_tlb.h"
#include "cpu-model/jit/importer.h"

namespace cpu {
namespace {

// Puts the guest's state in SSA form, and drops the flags that nothing reads.
constexpr llvm::StringLiteral kFirstPasses = "function(mem2reg,instsimplify,sroa)";
constexpr llvm::StringLiteral kLastPasses =
    "function(instsimplify,simplifycfg,early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "simplifycfg,instcombine<no-verify-fixpoint>),globaldce";

// By now most reads of a flag can see which operation set it.
void expand_flag_reads(llvm::Function& region, Library& library) {
  constexpr unsigned kKindArgument = 3;
  llvm::Function* reader = region.getParent()->getFunction("sva_flag");
  while (reader != nullptr && !reader->use_empty()) {
    auto& call = llvm::cast<llvm::CallBase>(*reader->user_back());
    const bool known = llvm::isa<llvm::Constant>(call.getArgOperand(kKindArgument));
    call.setCalledFunction(
        &library.exported(known ? "sva_flag_of_known_kind" : "sva_flag_of_any_kind"));
    llvm::InlineFunctionInfo info;
    check(llvm::InlineFunction(call, info).isSuccess(), "a flag's reader can be inlined");
  }
  check(Importer(*region.getParent()).import_into(region), "flags' readers stand alone");
}

// The code generator folds an address into a load only within a block, and does not merge the
// shifts of the index. That is three host instructions in each look-up of the fast-path TLB.
void tidy_tlb_look_ups(llvm::Function& function) {
  namespace pattern = llvm::PatternMatch;
  constexpr std::uint64_t kIndexMask = FastView::kEntriesPerAccess - 1;
  constexpr unsigned kScaleShift = std::countr_zero(FastView::kEntrySize);
  llvm::DenseMap<llvm::Value*, llvm::Value*> scaled;
  for (llvm::Instruction& load : llvm::instructions(function)) {
    if (!load.hasMetadata(llvm::LLVMContext::MD_invariant_load)) continue;
    llvm::MapVector<llvm::Value*, llvm::APInt> variable;
    llvm::APInt constant(64, 0);
    llvm::Value* view = load.getOperand(0);
    for (auto* step = llvm::dyn_cast<llvm::GEPOperator>(view);
         step != nullptr && step->collectOffset(function.getDataLayout(), 64, variable, constant);
         step = llvm::dyn_cast<llvm::GEPOperator>(view)) {
      view = step->getPointerOperand();
    }
    llvm::Value* address = nullptr;
    if (llvm::isa<llvm::GEPOperator>(view) || variable.size() != 1 ||
        variable.front().second != FastView::kEntrySize ||
        !pattern::match(variable.front().first,
                        pattern::m_And(pattern::m_LShr(pattern::m_Value(address),
                                                       pattern::m_SpecificInt(kPageShift)),
                                       pattern::m_SpecificInt(kIndexMask)))) {
      continue;
    }
    llvm::IRBuilder<> builder(llvm::cast<llvm::Instruction>(variable.front().first));
    llvm::Value*& offset = scaled[variable.front().first];
    if (offset == nullptr) {
      offset = builder.CreateAnd(builder.CreateLShr(address, kPageShift - kScaleShift),
                                 kIndexMask << kScaleShift);
    }
    builder.SetInsertPoint(&load);
    load.setOperand(
        0, builder.CreatePtrAdd(builder.CreatePtrAdd(view, offset), builder.getInt(constant)));
  }
  for (llvm::BasicBlock& block : llvm::reverse(function)) {
    for (llvm::Instruction& unused : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (llvm::isInstructionTriviallyDead(&unused)) unused.eraseFromParent();
    }
  }
}

}  // namespace

// Setting passes up takes longer than running them on a stencil.
struct Optimiser::Passes {
  explicit Passes(llvm::TargetMachine& target) : builder(&target) {
    builder.registerModuleAnalyses(modules);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, call_graph, modules);
    check(!llvm::errorToBool(builder.parsePassPipeline(first, kFirstPasses)) &&
              !llvm::errorToBool(builder.parsePassPipeline(last, kLastPasses)),
          "LLVM knows our passes");
  }

  void run(llvm::ModulePassManager& passes, llvm::Module& module) {
    passes.run(module, modules);
    functions.clear();
    modules.clear();
  }

  llvm::PassBuilder builder;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::ModulePassManager first;
  llvm::ModulePassManager last;
};

Optimiser::Optimiser(llvm::TargetMachine& target) : passes_(std::make_unique<Passes>(target)) {}

Optimiser::~Optimiser() = default;

void Optimiser::optimise(llvm::Function& function, Library& library) {
  passes_->run(passes_->first, *function.getParent());
  expand_flag_reads(function, library);
  passes_->run(passes_->last, *function.getParent());
  tidy_tlb_look_ups(function);
}

}  // namespace cpu
