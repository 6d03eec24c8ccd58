#include "cpu-model/probe_module.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/raw_ostream.h>

#include <string>

#include "cpu-model/string_loop.h"

namespace cpu {
namespace {

constexpr llvm::StringLiteral kProbeEntry = "_ZN3sva11probe_entry";

// The JIT copies a private constant, and so can fold it.
bool needs_symbol(const llvm::GlobalValue& value) {
  const auto* data = llvm::dyn_cast<llvm::GlobalVariable>(&value);
  return !value.isDeclarationForLinker() && !value.getName().starts_with("llvm.") &&
         !(data != nullptr && data->isConstant() && data->hasLocalLinkage());
}

}  // namespace

std::vector<std::byte> with_own_symbols(std::span<const std::byte> bitcode,
                                        std::string_view suffix) {
  llvm::LLVMContext context;
  const llvm::StringRef bytes(reinterpret_cast<const char*>(bitcode.data()), bitcode.size());
  auto module = llvm::expectedToOptional(llvm::parseBitcodeFile({bytes, "policy"}, context));
  if (!module) return {};
  for (llvm::GlobalObject& object : (*module)->global_objects()) object.setComdat(nullptr);
  for (llvm::GlobalValue& value : (*module)->global_values()) {
    if (!needs_symbol(value)) continue;
    value.setName(value.getName().str().append(suffix));
    value.setLinkage(llvm::GlobalValue::ExternalLinkage);
    value.setVisibility(llvm::GlobalValue::ProtectedVisibility);
  }
  std::vector<llvm::Function*> probes;
  for (llvm::Function& function : **module) {
    if (!function.isDeclaration() && function.getName().starts_with(kProbeEntry)) {
      probes.push_back(&function);
    }
  }
  for (llvm::Function* probe : probes) add_string_loop(*probe);
  std::string written;
  llvm::raw_string_ostream stream(written);
  llvm::WriteBitcodeToFile(**module, stream);
  const auto result = std::as_bytes(std::span(written));
  return {result.begin(), result.end()};
}

}  // namespace cpu
