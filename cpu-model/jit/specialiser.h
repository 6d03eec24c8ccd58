// Second stage: Bochs's function for an instruction, with the decoded instruction as a constant
// and the probes inlined. A call to anything that the bitcode lacks becomes a side exit, so the
// bitcode's contents are the allow-list, and faults and slow paths are never followed.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <functional>
#include <optional>

#include "cpu-model/core/instruction.h"
#include "cpu-model/jit/fragment.h"
#include "cpu-model/jit/importer.h"
#include "cpu-model/jit/library.h"
#include "cpu-model/jit/probe_event.h"

namespace cpu {

// What is left open. The constants of an instruction are so only in a stencil.
struct Blanks {
  // Which open value stands for a probe's state or address.
  std::function<std::size_t(std::uint64_t value)> index_of;
  // In place of the instruction's immediate and displacement, as one 64-bit value.
  llvm::Constant* constants = nullptr;
  // Gives one of those two. The other is then zero.
  llvm::Function* immediate = nullptr;
  bool is_displacement = false;
};

class Specialiser {
 public:
  Specialiser(Library& library, llvm::Module& module, Importer& importer, bool models_cache);

  // Nothing if the instruction cannot be inlined. RIP must already point past it.
  std::optional<Fragment> instruction(const Instruction& instruction, Mode mode,
                                      const Blanks& blanks);
  // Takes its side exit unless the fast path fetches the byte at RIP from that open value's frame.
  Fragment code_check(std::size_t frame_index, std::uint64_t page_offset);

 private:
  enum class Origin : std::uint8_t { kBochs, kProbe };

  Fragment begin();
  std::optional<Fragment> finish(Fragment fragment);
  llvm::Value* constant_copy(const Instruction& instruction, llvm::Constant* constants);
  EventFields event_fields(Fragment& fragment, const Instruction& instruction, Mode mode);
  bool call_probes(Fragment& fragment, std::span<const InstructionProbe> probes,
                   const EventFields& fields, const Blanks& blanks,
                   std::vector<llvm::CallBase*>& calls);
  bool call_access_probes(Fragment& fragment, const MatchingProbes& probes, EventFields fields,
                          std::span<llvm::CallBase* const> addresses, const Blanks& blanks,
                          std::vector<llvm::CallBase*>& calls);
  void expand(Fragment& fragment, llvm::CallBase& first, Origin origin,
              llvm::Function* second_half);
  llvm::Value* load_state(Fragment& fragment, std::int64_t offset, unsigned bits = 64);

  Library& library_;
  llvm::Module& module_;
  Importer& importer_;
  bool models_cache_;
  llvm::IRBuilder<> builder_;
};

}  // namespace cpu
