#include "cpu-model/jit/importer.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "cpu-model/jit/library.h"

namespace cpu {

bool Importer::import_into(llvm::Function& function) {
  complete_ = true;
  llvm::ValueMapper mapper(imported_, llvm::RF_IgnoreMissingLocals | llvm::RF_NoModuleLevelChanges,
                           nullptr, this);
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    for (llvm::Use& operand : instruction.operands()) {
      auto* constant = llvm::dyn_cast<llvm::Constant>(operand.get());
      if (constant != nullptr && !llvm::isa<llvm::ConstantData>(constant)) {
        operand.set(mapper.mapConstant(*constant));
      }
    }
  }
  while (!without_contents_.empty()) {
    const auto [copy, contents] = without_contents_.back();
    without_contents_.pop_back();
    copy->setInitializer(mapper.mapConstant(*contents));
  }
  if (!complete_) imported_.clear();  // or the next function would get the stand-ins unawares
  return complete_;
}

llvm::Value* Importer::materialize(llvm::Value* value) {
  auto* foreign = llvm::dyn_cast<llvm::GlobalValue>(value);
  if (foreign == nullptr || foreign->getParent() == &module_) return nullptr;
  auto* data = llvm::dyn_cast<llvm::GlobalVariable>(foreign);
  if (data == nullptr || !data->isConstant() || !data->hasInitializer() ||
      Library::native_address(data->getName()) != nullptr) {
    return declare(*foreign);
  }
  auto* copy = new llvm::GlobalVariable(module_, data->getValueType(), /*isConstant=*/true,
                                        llvm::GlobalValue::PrivateLinkage, nullptr);
  copy->setAlignment(data->getAlign());
  without_contents_.emplace_back(copy, data->getInitializer());
  return copy;
}

llvm::Value* Importer::declare(llvm::GlobalValue& foreign) {
  auto* function = llvm::dyn_cast<llvm::Function>(&foreign);
  // Intrinsics and the flag reader get their bodies later.
  const bool built_in =
      function != nullptr && (function->isIntrinsic() || function->getName() == "sva_flag");
  if (!built_in && (foreign.hasLocalLinkage() || foreign.isThreadLocal() ||
                    Library::native_address(foreign.getName()) == nullptr)) {
    complete_ = false;
    return llvm::PoisonValue::get(foreign.getType());
  }
  if (function == nullptr) {
    return module_.getOrInsertGlobal(foreign.getName(), foreign.getValueType());
  }
  return module_
      .getOrInsertFunction(function->getName(), function->getFunctionType(),
                           function->getAttributes())
      .getCallee();
}

}  // namespace cpu
