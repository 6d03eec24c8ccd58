// Fifth stage: a short list of passes, chosen for what fragments leave behind.
#pragma once

#include <llvm/IR/Function.h>
#include <llvm/Target/TargetMachine.h>

#include <memory>

#include "cpu-model/jit/library.h"

namespace cpu {

class Optimiser {
 public:
  explicit Optimiser(llvm::TargetMachine& target);
  ~Optimiser();

  void optimise(llvm::Function& function, Library& library);

 private:
  struct Passes;
  std::unique_ptr<Passes> passes_;
};

}  // namespace cpu
