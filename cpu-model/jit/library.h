// The bitcode that regions are made from: Bochs's instruction functions, and probes.
#pragma once

#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace cpu {

// Bodies are read on first use.
class Library {
 public:
  explicit Library(std::span<const std::span<const std::byte>> probe_bitcode);

  llvm::LLVMContext& context() { return context_; }

  // The bitcode twin of a function in this program, or null.
  llvm::Function* twin_of(const void* native) const;
  // One of those in bochs/bitcode_exports.h.
  llvm::Function& exported(std::string_view name) const;

  // Whether it has a body, which is then ready for use.
  static bool load(llvm::Function& function);
  // Where this program has the symbol, or null.
  static void* native_address(llvm::StringRef symbol);

 private:
  void add(std::span<const std::byte> bitcode);

  llvm::LLVMContext context_;
  std::vector<std::unique_ptr<llvm::Module>> modules_;
  std::unordered_map<const void*, llvm::Function*> twins_;
};

}  // namespace cpu
