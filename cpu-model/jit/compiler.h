// The stages from a formed region to code for the linker. One thread at a time may use it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "cpu-model/engine.h"
#include "cpu-model/jit/region.h"

namespace cpu {

class CodeGenerator;
class Library;

class Compiler {
 public:
  explicit Compiler(EngineOptions options);
  ~Compiler();

  void add_probe_bitcode(std::span<const std::byte> bitcode);
  void compile(const Region& region, CompiledRegion& result, bool single_steps = false);

 private:
  EngineOptions options_;
  std::vector<std::span<const std::byte>> probe_bitcode_;
  // These are made on first use, so that short runs do not pay for LLVM.
  std::unique_ptr<CodeGenerator> generator_;
  std::unique_ptr<Library> library_;
  std::size_t compiled_ = 0;
};

}  // namespace cpu
