// A stencil: the machine code for one shape of instruction, with holes for what differs from one
// use to the next. Copying stencils end to end and filling their holes compiles a block.
//
// Each is a function that ends by jumping to the next, with its arguments where it found them:
//
//   r12  steps left to the deadline, after this block     r14  the fast-path view
//   r13  the virtual address of the block's page          r15  the Cpu, plus state_bias()
//   rdi  the address of a memory operand, or where an indirect branch goes
//   rsi  RSP, which the Cpu does not have meanwhile
//   r8   a page of the stack that the fast path may write, and r9 its distance to the host's memory
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace cpu {

constexpr std::size_t kOpenOperands = 4;
constexpr std::size_t kOpenProbes = 4;
// An aligned word is in the stack's page if it differs from r8 in these bits alone.
constexpr std::uint64_t kWordsOfPage = 0xff8;
constexpr std::uint64_t kNoStackPage = 8;

enum class Hole : std::uint8_t {
  kRegister,                            // an operand's general register, as an offset from r15
  kVector = kRegister + kOpenOperands,  // its vector register, from that of its stand-in
  kProbeState = kVector + kOpenOperands,
  kImmediate = kProbeState + kOpenProbes,
  kWide,        // a 64-bit immediate
  kNextOffset,  // of the following instruction, in the page
  kNext,
  kTaken,
  kExit,  // the interpreter must do this instruction
  kData,  // the stencil's own constants
  kFrame,
  // These two go with Patch::index.
  kValue,  // as in open_values.h
  kNative,
};

constexpr Hole operator+(Hole first, std::size_t n) {
  return static_cast<Hole>(static_cast<std::size_t>(first) + n);
}

class HoleValues {
 public:
  std::int64_t& operator[](Hole hole) { return values_[static_cast<std::size_t>(hole)]; }
  std::int64_t operator[](Hole hole) const { return values_[static_cast<std::size_t>(hole)]; }

 private:
  std::array<std::int64_t, static_cast<std::size_t>(Hole::kValue)> values_ = {};
};

struct Patch {
  enum class Form : std::uint8_t { kLow8, kSigned8, kLow32, kSigned32, kRelative32, kWhole };

  std::int64_t addend = 0;
  std::uint32_t at = 0;
  Hole hole = Hole::kNext;
  Form form = Form::kSigned32;
  std::uint16_t index = 0;

  // False if the value does not fit.
  bool apply(std::byte* code, std::int64_t value) const;
};

// How the last operation left the arithmetic flags (LazyFlags::kind).
enum class FlagsKind : std::uint8_t { kUnchanged = 0xfe, kUnknown = 0xff };

struct StencilFacts {
  // Registers that it uses by their own numbers. An open operand must be none of them.
  std::uint16_t fixed_registers = 0;
  bool uses_address = false;
  bool may_exit = false;
  bool reads_flags = false;
  bool writes_flags = false;
  bool replaces_flags = false;
  FlagsKind flags_kind = FlagsKind::kUnchanged;
};

struct Stencil {
  StencilFacts facts;
  std::vector<std::byte> code;
  std::vector<Patch> patches;
  std::vector<std::byte> data;
  std::vector<std::string> natives;  // symbols of this program
};

// Nothing stands for a shape that cannot be inlined.
std::vector<std::byte> to_bytes(const std::optional<Stencil>& stencil);
std::optional<Stencil> stencil_from(std::span<const std::byte> bytes);

// Where r15 points, so that the general registers and the flags are within a signed byte.
std::int64_t state_bias();

}  // namespace cpu
