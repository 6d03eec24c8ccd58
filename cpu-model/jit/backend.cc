#include "cpu-model/jit/backend.h"

#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <string>

#include "cpu-model/check.h"

namespace cpu {
namespace {

template <typename T>
T expect(llvm::Expected<T> result) {
  if (!result) check_failed(("LLVM would not say: " + llvm::toString(result.takeError())).c_str());
  return std::move(*result);
}

// They cost time, and turn the constants of cold exits into values that hot code has to keep.
bool skip_useless_passes() {
  for (const char* name : {"disable-constant-hoisting", "disable-lsr", "disable-machine-licm"}) {
    llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
    check(option != nullptr, "LLVM has the option");
    option->addOccurrence(0, name, "true");
  }
  return true;
}

}  // namespace

Backend::Backend() {
  [[maybe_unused]] static const bool configured = skip_useless_passes();
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto host = expect(llvm::orc::JITTargetMachineBuilder::detectHost());
  host.setRelocationModel(llvm::Reloc::PIC_);
  host.setCodeModel(llvm::CodeModel::Small);
  host.setCodeGenOptLevel(llvm::CodeGenOptLevel::Less);
  target_ = expect(host.createTargetMachine());
  linker_ = expect(llvm::orc::LLJITBuilder()
                       .setJITTargetMachineBuilder(host)
                       .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                       .create());
}

Backend::~Backend() = default;

void Backend::link(llvm::Module& module, CompiledRegion& result) {
  const llvm::orc::ResourceTrackerSP tracker = linker_->getMainJITDylib().createResourceTracker();
  result.memory =
      std::shared_ptr<void>(nullptr, [tracker](void*) { llvm::consumeError(tracker->remove()); });
  if (llvm::errorToBool(
          linker_->addObjectFile(tracker, expect(llvm::orc::SimpleCompiler(*target_)(module))))) {
    return;
  }
  if (const auto address = llvm::expectedToOptional(linker_->lookup(module.getName()))) {
    result.code = address->toPtr<RegionCode>();
  }
}

}  // namespace cpu
