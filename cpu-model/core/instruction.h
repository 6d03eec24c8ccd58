// A decoded instruction, and how the interpreter runs one.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "cpu-model/core/cpu.h"
#include "cpu-model/core/probe_set.h"
#include "cpu-model/probe.h"

namespace cpu {

// Where control can go next, as far as the bytes tell.
enum class Flow : std::uint8_t {
  kNext,
  kConditional,  // this and the next two have their target in `displacement`
  kJump,
  kCall,
  kIndirectJump,
  kIndirectCall,
  kReturn,
  kAnywhere,  // system instructions and REP strings, which often just go on
};

// Bochs's instruction functions are members, but never virtual ones, so each is a plain function.
using Handler = void (*)(BX_CPU_C* cpu, bxInstruction_c* instruction);
inline Handler plain(BxExecutePtr_tR member) {
  return std::bit_cast<std::array<Handler, 2>>(member)[0];
}

struct Instruction {
  // Bochs's functions take it by a plain pointer, though none changes it.
  mutable bxInstruction_c decoded;
  const MatchingProbes* probes = nullptr;

  // The one that Bochs's function has been given a part of.
  static const Instruction& around(const bxInstruction_c& part) {
    return reinterpret_cast<const Instruction&>(part);
  }

  // RIP must already point past it.
  void execute(Cpu& cpu) const { plain(decoded.execute1)(&cpu, &decoded); }

  unsigned size() const { return decoded.ilen(); }
  // From the end of the instruction.
  std::int64_t displacement() const { return static_cast<std::int32_t>(decoded.Id()); }
  InstructionClass instruction_class() const;
  Flow flow() const;
};

// Bochs strikes what a model lacks out of a global table. Call this before it does.
void restore_opcode_table();

// False if the instruction does not end within `bytes`.
bool decode(Cpu& cpu, std::span<const std::byte> bytes, Instruction& instruction);

// These two need RIP at the instruction's start.
ProbeEvent event_for(Cpu& cpu, const Instruction& instruction);
void execute_with_probes(Cpu& cpu, const Instruction& instruction);

// Shows each load and store to its probes, in `event`. RIP is at the instruction's start.
[[gnu::always_inline]] inline Verdict ask_about_accesses(Cpu& cpu, const Instruction& instruction,
                                                         ProbeEvent& event) {
  const MatchingProbes& probes = *instruction.probes;
  const std::uint64_t rip = cpu.rip();
  Verdict strongest = Verdict::kAllow;
  for (std::size_t n = 0; n < probes.on_access.size() && cpu.rip() == rip; ++n) {
    const InstructionProbe& probe = probes.on_access[n];
    if (probe.filter.address && probe.filter.address->value() != event.address) continue;
    cpu.rip() = event.next;
    event.target = address_of(cpu, &instruction.decoded, probes.operands[n]);
    cpu.rip() = rip;
    event.register_number = probes.operands[n].size;
    event.instruction_class = class_of(probes.operands[n]);
    strongest = std::max(strongest, probe.function(probe.state, &event));
  }
  return strongest;
}

// One step, or several for a REP string. A fault leaves by longjmp, for the dispatcher.
[[gnu::always_inline]] inline void step(Cpu& cpu, const Instruction& instruction) {
  if (instruction.probes != nullptr) [[unlikely]] {
    execute_with_probes(cpu, instruction);
  } else {
    cpu.rip() += instruction.size();
    instruction.execute(cpu);
  }
  cpu.prev_rip = cpu.rip();
  ++cpu.icount;
}

}  // namespace cpu
