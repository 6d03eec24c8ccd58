#include "cpu-model/jit/optimiser.h"

#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "cpu-model/check.h"
#include "cpu-model/jit/importer.h"

namespace cpu {
namespace {

// Puts the guest's state in SSA form, and drops the flags that nothing reads.
constexpr llvm::StringLiteral kFirstPasses = "function(mem2reg,instsimplify,sroa)";
constexpr llvm::StringLiteral kLastPasses =
    "function(instsimplify,simplifycfg,early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "simplifycfg,instcombine<no-verify-fixpoint>),globaldce";

void run_passes(llvm::Module& module, llvm::StringRef passes, llvm::TargetMachine& target) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&target);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager manager;
  check(!llvm::errorToBool(builder.parsePassPipeline(manager, passes)), "LLVM knows our passes");
  manager.run(module, modules);
}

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

}  // namespace

void optimise(llvm::Function& region, Library& library, llvm::TargetMachine& target) {
  run_passes(*region.getParent(), kFirstPasses, target);
  expand_flag_reads(region, library);
  run_passes(*region.getParent(), kLastPasses, target);
}

}  // namespace cpu
