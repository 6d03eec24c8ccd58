#include "cpu-model/core/vector_state.h"

#include <cstring>

namespace cpu {
namespace {

// Control words are kept as their difference from the initial value.
constexpr std::uint16_t kInitialControl = 0x37f;
constexpr std::uint16_t kInitialTags = 0xffff;
constexpr std::uint32_t kInitialMxcsr = 0x1f80;

constexpr std::size_t kVectors = 16;
constexpr std::size_t kVectorSize = 32;
constexpr std::size_t kStackDepth = 8;
constexpr std::size_t kExtendedSize = 10;

// After the vectors and the x87's stack.
struct Words {
  std::uint64_t instruction, operand;
  std::uint16_t control, status, tags, top, opcode, code_selector, data_selector, unused;
  std::uint32_t mxcsr;
  std::array<std::byte, 12> spare;
};

constexpr std::size_t kStackAt = kVectors * kVectorSize;
constexpr std::size_t kWordsAt = kStackAt + (kStackDepth * kExtendedSize);
static_assert(kWordsAt + sizeof(Words) == sizeof(VectorState));

[[gnu::always_inline]] inline void load(Cpu& cpu, const VectorState& state) {
  i387_t& x87 = cpu.the_i387;
  for (std::size_t n = 0; n < kVectors; ++n) {
    std::memcpy(static_cast<void*>(&cpu.vmm[n]), &state[n * kVectorSize], kVectorSize);
  }
  for (std::size_t n = 0; n < kStackDepth; ++n) {
    std::memcpy(static_cast<void*>(&x87.st_space[n]), &state[kStackAt + (n * kExtendedSize)],
                kExtendedSize);
  }
  Words all = {};
  std::memcpy(&all, &state[kWordsAt], sizeof all);
  x87.fip = all.instruction;
  x87.fdp = all.operand;
  x87.cwd = all.control ^ kInitialControl;
  x87.swd = all.status;
  x87.twd = all.tags ^ kInitialTags;
  x87.tos = all.top % kStackDepth;
  x87.foo = all.opcode;
  x87.fcs = all.code_selector;
  x87.fds = all.data_selector;
  cpu.mxcsr.mxcsr = all.mxcsr ^ kInitialMxcsr;
}

}  // namespace

void save_vector_state(const Cpu& cpu, VectorState& state) {
  const i387_t& x87 = cpu.the_i387;
  for (std::size_t n = 0; n < kVectors; ++n) {
    std::memcpy(&state[n * kVectorSize], &cpu.vmm[n], kVectorSize);
  }
  for (std::size_t n = 0; n < kStackDepth; ++n) {
    std::memcpy(&state[kStackAt + (n * kExtendedSize)], &x87.st_space[n], kExtendedSize);
  }
  Words all = {};
  all.instruction = x87.fip;
  all.operand = x87.fdp;
  all.control = x87.cwd ^ kInitialControl;
  all.status = x87.swd;
  all.tags = x87.twd ^ kInitialTags;
  all.top = x87.tos;
  all.opcode = x87.foo;
  all.code_selector = x87.fcs;
  all.data_selector = x87.fds;
  all.mxcsr = cpu.mxcsr.mxcsr ^ kInitialMxcsr;
  std::memcpy(&state[kWordsAt], &all, sizeof all);
}

void clear_vector_state(Cpu& cpu) {
  static constexpr VectorState kInitial = {};
  load(cpu, kInitial);
}

void load_vector_state(Cpu& cpu, const VectorState& state) {
  load(cpu, state);
}

}  // namespace cpu
