// From a shape to its stencil, by the stages that compile regions. One thread at a time may use it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cpu-model/jit/stencils/shape.h"
#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

class CodeGenerator;
class Library;

class StencilMaker {
 public:
  StencilMaker(std::span<const std::span<const std::byte>> probe_bitcode, bool models_cache);
  ~StencilMaker();

  // Nothing if the instruction cannot be inlined.
  std::optional<Stencil> make(const Shape& shape, const MatchingProbes* probes);

 private:
  std::unique_ptr<CodeGenerator> generator_;
  std::unique_ptr<Library> library_;
  bool models_cache_;
};

}  // namespace cpu
