// An instruction, less what a stencil leaves open: its registers, its immediate and how its address
// is formed. A few thousand shapes cover all that a guest runs.
//
// Stand-ins from R8 up replace the registers. No inlined instruction uses those implicitly, and
// operands that are the same register get the same stand-in, so what holds for them holds for all.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/core/instruction.h"
#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

constexpr unsigned kFirstStandIn = 8;
// A probe may ask whether a call goes just a few bytes, so shorter calls keep their distance.
constexpr std::int32_t kShortCall = 16;

// The same in every process of one build, and free of padding, so that its bytes can be hashed.
struct Shape {
  enum class Open : std::uint8_t { kNothing, kImmediate, kFarCall, kWide, kDisplacement };

  std::array<std::int32_t, 2> handlers = {};  // from a fixed function
  std::array<std::uint8_t, 12> decoded = {};  // opcode, prefixes and operands
  std::uint32_t immediate = 0;
  std::uint64_t probes = 0;  // a hash of what they are
  Open open = Open::kNothing;
  std::uint8_t stand_ins = 0;
  // It only forms the address of a memory operand, for the stencil that follows.
  bool forms_address = false;
  bool stays_in_page = false;  // a direct branch, whose target is thus canonical
  bool user = false;           // for probes alone
  bool flags_are_dead = false;
  FlagsKind flags_kind = FlagsKind::kUnknown;  // beforehand
  // Whether its only access to memory is to the word below RSP, or at it.
  enum class Stack : std::uint8_t { kNo, kPushes, kPops } stack = Stack::kNo;

  bool operator==(const Shape&) const = default;
  // The instruction to compile.
  bxInstruction_c example() const;
};

struct ShapedInstruction {
  Shape shape;
  HoleValues holes;
  std::uint16_t open_registers = 0;  // by their real numbers
  const MatchingProbes* probes = nullptr;
};

// Of the instruction that ends at `next_offset` in its page, if it can have one. The registers in
// `fixed_registers` keep their numbers.
std::optional<ShapedInstruction> shape_of(const Instruction& instruction, Mode mode,
                                          std::int64_t next_offset, std::uint16_t fixed_registers);
// Of the address of its memory operand.
ShapedInstruction shape_of_address(const Instruction& instruction, std::int64_t next_offset);

}  // namespace cpu
