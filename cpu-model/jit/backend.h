// Last stage: machine code for this host, linked into this process with ORC. The calls that change
// most from one LLVM release to the next are here.
#pragma once

#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>

#include <memory>

#include "cpu-model/jit/region.h"

namespace llvm::orc {
class LLJIT;
}

namespace cpu {

class Backend {
 public:
  Backend();
  ~Backend();

  llvm::TargetMachine& target() { return *target_; }
  // Sets `code` to the function that has the module's name, unless linking fails. Its memory may be
  // freed on any thread, before this object goes.
  void link(llvm::Module& module, CompiledRegion& result);

 private:
  std::unique_ptr<llvm::TargetMachine> target_;
  std::unique_ptr<llvm::orc::LLJIT> linker_;
};

}  // namespace cpu
