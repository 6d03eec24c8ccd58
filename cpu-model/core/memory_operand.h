// Where an instruction reads or writes memory. Both engines find the address by the one function.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu-model/core/cpu.h"

namespace cpu {

// Eight bytes, so that the JIT can pass one as a constant.
struct MemoryOperand {
  enum class Place : std::uint8_t {
    kModRm,
    kBitString,    // the same, moved by a bit number in a register
    kAbsolute,     // MOV with an offset
    kTable,        // XLAT
    kStack,        // `base` and `offset`
    kSource,       // `base`, in the instruction's segment
    kDestination,  // `base`
  };

  Place place = Place::kModRm;
  std::uint8_t base = 0;
  std::int16_t offset = 0;
  std::uint16_t size = 0;
  std::uint16_t is_store = 0;

  auto operator<=>(const MemoryOperand&) const = default;
};

// Of 64-bit code, loads first. Hints, gathers and scatters have none.
std::vector<MemoryOperand> memory_operands(std::span<const std::byte> instruction);

// RIP must already point past the instruction.
[[gnu::always_inline]] inline std::uint64_t address_of(Cpu& cpu, bxInstruction_c* instruction,
                                                       MemoryOperand operand) {
  const bool is_wide = instruction->as64L() != 0;
  const auto narrowed = [is_wide](std::uint64_t address) {
    return is_wide ? address : static_cast<std::uint32_t>(address);
  };
  const auto in_segment = [&](std::uint64_t address) {
    return cpu.get_laddr64(instruction->seg(), narrowed(address));
  };
  const auto written = [&] {
    constexpr unsigned kNoIndex = 4;
    const unsigned index = instruction->sibIndex();
    return cpu.reg(instruction->sibBase()) + instruction->displ32s() +
           (index == kNoIndex ? 0 : cpu.reg(index) << instruction->sibScale());
  };
  const auto words_to_bit = [&] {
    const unsigned unused = 64 - (8 * operand.size);
    const auto bit = static_cast<std::int64_t>(cpu.reg(instruction->src()) << unused) >> unused;
    return (bit >> 3) & -std::int64_t{operand.size};
  };
  switch (operand.place) {
    case MemoryOperand::Place::kModRm:
      return in_segment(written() + operand.offset);
    case MemoryOperand::Place::kBitString:
      return in_segment(written() + words_to_bit());
    case MemoryOperand::Place::kAbsolute:
      return in_segment(is_wide ? instruction->Iq() : instruction->Id());
    case MemoryOperand::Place::kTable:
      return in_segment(cpu.reg(BX_64BIT_REG_RBX) + (cpu.reg(BX_64BIT_REG_RAX) & 0xff));
    case MemoryOperand::Place::kStack:
      return cpu.reg(operand.base) + operand.offset;
    case MemoryOperand::Place::kSource:
      return in_segment(cpu.reg(operand.base));
    case MemoryOperand::Place::kDestination:
      break;
  }
  return narrowed(cpu.reg(operand.base));
}

}  // namespace cpu
