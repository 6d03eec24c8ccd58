// Second stage: Bochs's function for an instruction, with the decoded instruction as a constant
// and the probes inlined. A call to anything that the bitcode lacks becomes a side exit, so the
// bitcode's contents are the allow-list, and faults and slow paths are never followed.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <optional>

#include "cpu-model/core/instruction.h"
#include "cpu-model/jit/fragment.h"
#include "cpu-model/jit/importer.h"
#include "cpu-model/jit/library.h"
#include "cpu-model/jit/probe_event.h"

namespace cpu {

class Specialiser {
 public:
  Specialiser(Library& library, llvm::Module& module, Importer& importer, CacheTrace* cache_trace);

  // Nothing if the instruction cannot be inlined. RIP must already point past it.
  std::optional<Fragment> instruction(const Instruction& instruction, Mode mode);
  // Takes its side exit unless the fast path fetches the byte at RIP from `expected`.
  Fragment code_check(Physical expected);

 private:
  enum class Origin : std::uint8_t { kBochs, kProbe };

  Fragment begin();
  std::optional<Fragment> finish(Fragment fragment);
  llvm::Value* constant_copy(const Instruction& instruction);
  EventFields event_fields(Fragment& fragment, const Instruction& instruction, Mode mode);
  bool call_probes(Fragment& fragment, std::span<const InstructionProbe> probes,
                   const EventFields& fields, std::vector<llvm::CallBase*>& calls);
  void expand(Fragment& fragment, llvm::CallBase& first, Origin origin,
              llvm::Function* second_half);
  llvm::Value* load_state(Fragment& fragment, std::int64_t offset, unsigned bits = 64);

  Library& library_;
  llvm::Module& module_;
  Importer& importer_;
  CacheTrace* cache_trace_;
  llvm::IRBuilder<> builder_;
};

}  // namespace cpu
