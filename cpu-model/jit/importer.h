// Code inlined from the library still refers to the library's modules. This makes it stand alone.
#pragma once

#include <llvm/IR/Function.h>
#include <llvm/Transforms/Utils/ValueMapper.h>

namespace cpu {

class Importer final : private llvm::ValueMaterializer {
 public:
  explicit Importer(llvm::Module& module) : module_(module) {}
  virtual ~Importer() = default;

  // Copies constant data, and declares the rest to be found in this program. False if something
  // cannot be found there, such as another file's static variable.
  bool import_into(llvm::Function& function);

 private:
  llvm::Value* materialize(llvm::Value* value) override;
  llvm::Value* declare(llvm::GlobalValue& foreign);

  llvm::Module& module_;
  llvm::ValueToValueMapTy imported_;
  std::vector<std::pair<llvm::GlobalVariable*, llvm::Constant*>> without_contents_;
  bool complete_ = true;
};

}  // namespace cpu
