// A region: hot blocks that are compiled together. It holds its own copy of all that the compiler
// reads, because the blocks may be retired while the compiler's thread is at work.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/core/block.h"
#include "cpu-model/jit/entry.h"
#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

struct RegionBlock {
  std::int32_t offset = 0;
  std::vector<Instruction> instructions;
  Physical frame;
  std::optional<Physical> second_frame;
  std::uint64_t runs = 0;
  bool is_entry = true;
  // Indices of the blocks that it is expected to lead to.
  std::vector<std::uint32_t> successors;
};

// The compiler's output.
struct CompiledRegion {
  // An instruction that is not inlined: the region leaves, the interpreter's step runs it, and the
  // region is entered again.
  struct Call {
    std::uint32_t block = 0;
    std::uint32_t index = 0;  // in the block
    EntryPoint resume;
  };

  std::optional<Stencil> object;  // until it is linked
  RegionCode code = nullptr;      // null if the compiler refused
  const RegionBlock* blocks = nullptr;
  std::vector<std::optional<EntryPoint>> entries;  // by block
  std::vector<Call> calls;
  std::size_t instructions_inlined = 0;
  std::size_t code_size = 0;
};

struct Region {
  RegionBlock& add(Block& source, std::int32_t offset) {
    sources.push_back(&source);
    instruction_count += source.instructions.size();
    return blocks.emplace_back(
        RegionBlock{.offset = offset,
                    .instructions = {source.instructions.begin(), source.instructions.end()},
                    .frame = source.address.page(),
                    .second_frame = source.second_frame,
                    .successors = {}});
  }

  // Where the first block was when the region was formed. Only the page offset is binding.
  Virtual base;
  Mode mode;
  bool models_cache = false;
  std::vector<RegionBlock> blocks;
  std::size_t instruction_count = 0;
  CompiledRegion compiled;

  // For the CPUs' thread alone. In the order of `blocks`, and empty once one of them is retired.
  std::vector<Block*> sources;
};

}  // namespace cpu
