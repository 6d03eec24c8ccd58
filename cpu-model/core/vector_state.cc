#include "cpu-model/core/vector_state.h"

#include <bit>
#include <cstring>

namespace cpu {
namespace {

// Control words are kept as their difference from the initial value.
constexpr std::uint16_t kInitialControl = 0x37f;
constexpr std::uint16_t kInitialTags = 0xffff;
constexpr std::uint32_t kInitialMxcsr = 0x1f80;

struct Layout {
  std::array<std::array<std::byte, 32>, 16> vectors;
  std::array<std::array<std::byte, 10>, 8> x87;
  std::uint64_t instruction, operand;
  std::uint16_t control, status, tags, top, opcode, code_selector, data_selector, unused;
  std::uint32_t mxcsr;
  std::array<std::byte, 12> spare;
};

}  // namespace

VectorState vector_state_of(const Cpu& cpu) {
  const i387_t& x87 = cpu.the_i387;
  Layout all = {};
  for (std::size_t n = 0; n < all.vectors.size(); ++n) {
    std::memcpy(all.vectors[n].data(), &cpu.vmm[n], all.vectors[n].size());
  }
  for (std::size_t n = 0; n < all.x87.size(); ++n) {
    std::memcpy(all.x87[n].data(), &x87.st_space[n], all.x87[n].size());
  }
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
  return std::bit_cast<VectorState>(all);
}

void load_vector_state(Cpu& cpu, const VectorState& state) {
  i387_t& x87 = cpu.the_i387;
  const auto all = std::bit_cast<Layout>(state);
  for (std::size_t n = 0; n < all.vectors.size(); ++n) {
    std::memcpy(static_cast<void*>(&cpu.vmm[n]), all.vectors[n].data(), all.vectors[n].size());
  }
  for (std::size_t n = 0; n < all.x87.size(); ++n) {
    std::memcpy(static_cast<void*>(&x87.st_space[n]), all.x87[n].data(), all.x87[n].size());
  }
  x87.fip = all.instruction;
  x87.fdp = all.operand;
  x87.cwd = all.control ^ kInitialControl;
  x87.swd = all.status;
  x87.twd = all.tags ^ kInitialTags;
  x87.tos = all.top % all.x87.size();
  x87.foo = all.opcode;
  x87.fcs = all.code_selector;
  x87.fds = all.data_selector;
  cpu.mxcsr.mxcsr = all.mxcsr ^ kInitialMxcsr;
}

}  // namespace cpu
