#include "cpu-model/jit/code_generator.h"

#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include "cpu-model/check.h"

namespace cpu {
namespace {

bool set_up_llvm() {
  // They cost time, and turn the constants of cold exits into values that hot code has to keep.
  for (const char* name : {"disable-constant-hoisting", "disable-lsr", "disable-machine-licm"}) {
    llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
    check(option != nullptr, "LLVM has the option");
    option->addOccurrence(0, name, "true");
  }
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  return true;
}

llvm::orc::JITTargetMachineBuilder host() {
  [[maybe_unused]] static const bool is_set_up = set_up_llvm();
  auto host = llvm::cantFail(llvm::orc::JITTargetMachineBuilder::detectHost());
  // The kernel's code model is the one that sign-extends every address.
  host.setRelocationModel(llvm::Reloc::Static);
  host.setCodeModel(llvm::CodeModel::Kernel);
  host.setCodeGenOptLevel(llvm::CodeGenOptLevel::Less);
  return host;
}

}  // namespace

CodeGenerator::CodeGenerator()
    : target_(llvm::cantFail(host().createTargetMachine())), optimiser_(*target_) {
  llvm::MCContext* unused = nullptr;
  check(!target_->addPassesToEmitMC(passes_, unused, stream_), "LLVM generates code for this host");
}

std::unique_ptr<llvm::Module> CodeGenerator::new_module(const std::string& name,
                                                        llvm::LLVMContext& context) {
  auto module = std::make_unique<llvm::Module>(name, context);
  module->setDataLayout(target_->createDataLayout());
  module->setTargetTriple(target_->getTargetTriple().str());
  return module;
}

std::vector<std::byte> CodeGenerator::object_file(llvm::Module& module) {
  object_.clear();
  passes_.run(module);
  const auto* start = reinterpret_cast<const std::byte*>(object_.data());
  return {start, start + object_.size()};
}

}  // namespace cpu
