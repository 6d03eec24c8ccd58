// Machine code for this host. The calls that change most from one LLVM release to the next are
// here.
#pragma once

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cpu-model/jit/optimiser.h"

namespace cpu {

class CodeGenerator {
 public:
  // The code takes a symbol for a signed 32-bit number.
  CodeGenerator();

  Optimiser& optimiser() { return optimiser_; }
  std::unique_ptr<llvm::Module> new_module(const std::string& name, llvm::LLVMContext& context);
  std::vector<std::byte> object_file(llvm::Module& module);

 private:
  std::unique_ptr<llvm::TargetMachine> target_;
  Optimiser optimiser_;
  llvm::SmallVector<char> object_;
  llvm::raw_svector_ostream stream_{object_};
  llvm::legacy::PassManager passes_;
};

}  // namespace cpu
