// Bochs's decoder does not say whether an operand is written, or which are implied. Zydis does.
#include "cpu-model/core/memory_operand.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>

namespace cpu {
namespace {

using Place = MemoryOperand::Place;
using Operands = std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT>;

bool is_hint(const ZydisDecodedInstruction& instruction) {
  constexpr std::array kCategories = {ZYDIS_CATEGORY_NOP,        ZYDIS_CATEGORY_WIDENOP,
                                      ZYDIS_CATEGORY_PREFETCH,   ZYDIS_CATEGORY_PREFETCHWT1,
                                      ZYDIS_CATEGORY_CLFLUSHOPT, ZYDIS_CATEGORY_CLWB,
                                      ZYDIS_CATEGORY_CLDEMOTE,   ZYDIS_CATEGORY_MPX};
  constexpr std::array kMnemonics = {ZYDIS_MNEMONIC_CLFLUSH, ZYDIS_MNEMONIC_INVLPG,
                                     ZYDIS_MNEMONIC_UD0, ZYDIS_MNEMONIC_UD1};
  return std::ranges::count(kCategories, instruction.meta.category) != 0 ||
         std::ranges::count(kMnemonics, instruction.mnemonic) != 0;
}

bool takes_bit_number(const ZydisDecodedInstruction& instruction, const Operands& operands) {
  constexpr std::array kMnemonics = {ZYDIS_MNEMONIC_BT, ZYDIS_MNEMONIC_BTS, ZYDIS_MNEMONIC_BTR,
                                     ZYDIS_MNEMONIC_BTC};
  return std::ranges::count(kMnemonics, instruction.mnemonic) != 0 &&
         operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER;
}

Place place_of(const ZydisDecodedInstruction& instruction, const Operands& operands,
               const ZydisDecodedOperand& operand) {
  if (instruction.mnemonic == ZYDIS_MNEMONIC_XLAT) return Place::kTable;
  if (operand.visibility == ZYDIS_OPERAND_VISIBILITY_EXPLICIT) {
    if ((instruction.attributes & ZYDIS_ATTRIB_HAS_MODRM) == 0) return Place::kAbsolute;
    return takes_bit_number(instruction, operands) ? Place::kBitString : Place::kModRm;
  }
  if (operand.mem.base == ZYDIS_REGISTER_RSP || operand.mem.base == ZYDIS_REGISTER_RBP) {
    return Place::kStack;
  }
  return operand.mem.segment == ZYDIS_REGISTER_ES ? Place::kDestination : Place::kSource;
}

MemoryOperand describe(const ZydisDecodedInstruction& instruction, const Operands& operands,
                       const ZydisDecodedOperand& operand, bool is_store) {
  MemoryOperand result = {.place = place_of(instruction, operands, operand),
                          .size = static_cast<std::uint16_t>(operand.size / 8),
                          .is_store = static_cast<std::uint16_t>(is_store)};
  const auto size = static_cast<std::int16_t>(result.size);
  if (result.place >= Place::kStack) result.base = ZydisRegisterGetId(operand.mem.base) & 0xf;
  if (result.place == Place::kStack && is_store) result.offset = static_cast<std::int16_t>(-size);
  // It forms its address once it has popped.
  if (instruction.mnemonic == ZYDIS_MNEMONIC_POP && result.place == Place::kModRm &&
      (operand.mem.base == ZYDIS_REGISTER_RSP || operand.mem.base == ZYDIS_REGISTER_ESP)) {
    result.offset = size;
  }
  return result;
}

}  // namespace

std::vector<MemoryOperand> memory_operands(std::span<const std::byte> instruction) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction decoded;
  Operands operands;
  if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, instruction.data(), instruction.size(), &decoded,
                                         operands.data())) ||
      is_hint(decoded)) {
    return {};
  }
  std::vector<MemoryOperand> found;
  for (const bool is_store : {false, true}) {
    const auto actions =
        is_store ? ZYDIS_OPERAND_ACTION_MASK_WRITE : ZYDIS_OPERAND_ACTION_MASK_READ;
    for (const ZydisDecodedOperand& operand : std::span(operands).first(decoded.operand_count)) {
      if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.type == ZYDIS_MEMOP_TYPE_MEM &&
          (operand.actions & actions) != 0) {
        found.push_back(describe(decoded, operands, operand, is_store));
      }
    }
  }
  return found;
}

}  // namespace cpu
