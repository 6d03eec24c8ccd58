#include "cpu-model/jit/open_values.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ReplaceConstant.h>

#include "cpu-model/jit/stencils/object_reader.h"

namespace cpu {
namespace {

// The index follows. As an argument, it could be merged with another into a variable.
constexpr llvm::StringLiteral kPrefix = "sva_open_value_";

// The code model has no symbols of 64 bits.
llvm::Value* wide_value_of(const std::string& symbol, llvm::Type* type, llvm::Instruction& before) {
  llvm::CallInst* value = llvm::IRBuilder<>(&before).CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(type, false), "movabs $$(" + symbol + "), $0",
                           "=r", /*hasSideEffects=*/false));
  value->setDoesNotAccessMemory();
  value->setDoesNotThrow();
  return value;
}

}  // namespace

llvm::Value* open_value(llvm::IRBuilder<>& builder, std::size_t index) {
  llvm::Module& module = *builder.GetInsertBlock()->getModule();
  auto* function = llvm::cast<llvm::Function>(
      module.getOrInsertFunction(kPrefix.str() + std::to_string(index), builder.getInt64Ty())
          .getCallee());
  function->setDoesNotAccessMemory();
  function->setDoesNotThrow();
  function->setWillReturn();
  return builder.CreateCall(function);
}

void make_holes_of_values(llvm::Module& module) {
  for (llvm::Function& function : module) {
    llvm::StringRef name = function.getName();
    std::size_t index = 0;
    if (!name.consume_front(kPrefix) || name.getAsInteger(10, index)) continue;
    while (!function.use_empty()) {
      auto& call = llvm::cast<llvm::CallBase>(*function.user_back());
      call.replaceAllUsesWith(wide_value_of(symbol_of(Hole::kValue, index), call.getType(), call));
      call.eraseFromParent();
    }
  }
  for (llvm::GlobalVariable& variable : module.globals()) {
    if (!variable.isDeclaration() || variable.hasExternalWeakLinkage()) continue;
    variable.removeDeadConstantUsers();
    llvm::convertUsersOfConstantsToInstructions({&variable});
    llvm::Value* address = nullptr;
    for (llvm::Use& use : llvm::make_early_inc_range(variable.uses())) {
      auto* user = llvm::dyn_cast<llvm::Instruction>(use.getUser());
      if (user == nullptr) continue;
      if (address == nullptr) {
        address = wide_value_of(variable.getName().str(), variable.getType(),
                                user->getFunction()->getEntryBlock().front());
      }
      use.set(address);
    }
  }
}

}  // namespace cpu
