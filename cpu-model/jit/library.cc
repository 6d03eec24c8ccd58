#include "cpu-model/jit/library.h"

#include <dlfcn.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Constants.h>

#include <cstdint>

#include "cpu-model/check.h"

// From handlers_bitcode.S.
extern "C" const std::byte sva_handlers_bitcode;
extern "C" const std::byte sva_handlers_bitcode_end;

namespace cpu {
namespace {

// Bochs does not declare this table constant, so address masks would not fold.
void freeze_address_masks(llvm::Module& handlers) {
  constexpr std::size_t kAddressSizes = 4;
  llvm::GlobalVariable* masks = handlers.getGlobalVariable("bx_asize_mask");
  const auto* values = static_cast<const std::uint64_t*>(Library::native_address("bx_asize_mask"));
  check(masks != nullptr && values != nullptr, "the program exports its symbols (-rdynamic)");
  llvm::Constant* contents =
      llvm::ConstantDataArray::get(handlers.getContext(), llvm::ArrayRef(values, kAddressSizes));
  masks->replaceAllUsesWith(new llvm::GlobalVariable(handlers, contents->getType(),
                                                     /*isConstant=*/true,
                                                     llvm::GlobalValue::PrivateLinkage, contents));
}

// Those of bochs/bitcode_crypto.h need more than every x86-64 processor has.
bool runs_on_host(const llvm::Function& function) {
  return !function.getFnAttribute("target-features").getValueAsString().contains("+aes") ||
         (__builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul"));
}

}  // namespace

Library::Library(std::span<const std::span<const std::byte>> probe_bitcode) {
  add({&sva_handlers_bitcode, &sva_handlers_bitcode_end});
  freeze_address_masks(*modules_.front());
  for (const auto bitcode : probe_bitcode) add(bitcode);
}

void Library::add(std::span<const std::byte> bitcode) {
  const llvm::StringRef bytes(reinterpret_cast<const char*>(bitcode.data()), bitcode.size());
  auto module = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(bytes, "embedded"), context_);
  check(static_cast<bool>(module), "the embedded bitcode is valid");
  for (llvm::Function& function : **module) {
    if (function.isDeclaration() || function.hasLocalLinkage()) continue;
    if (const void* native = native_address(function.getName())) twins_.emplace(native, &function);
  }
  modules_.push_back(std::move(*module));
}

llvm::Function* Library::twin_of(const void* native) const {
  const auto found = twins_.find(native);
  return found != twins_.end() && load(*found->second) && runs_on_host(*found->second)
             ? found->second
             : nullptr;
}

llvm::Function& Library::exported(std::string_view name) const {
  llvm::Function* function = modules_.front()->getFunction(name);
  check(function != nullptr && load(*function), "the bitcode has the JIT's own functions");
  return *function;
}

bool Library::load(llvm::Function& function) {
  return !llvm::errorToBool(function.materialize()) && !function.isDeclaration();
}

void* Library::native_address(llvm::StringRef symbol) {
  return dlsym(RTLD_DEFAULT, symbol.str().c_str());
}

}  // namespace cpu
