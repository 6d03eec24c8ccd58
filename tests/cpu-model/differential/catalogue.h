// The instructions that random programs are made of, in every form that Zydis can decode.
#pragma once

#include <Zydis/Zydis.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace differential {

enum class Family : std::uint8_t {
  kArithmetic,   // with moves and logic
  kFlagReaders,  // SETcc, CMOVcc, ADC and the like
  kShifts,
  kBits,  // with BMI
  kMultiply,
  kExchange,
  kSse,
  kAvx,
};

struct Decoded {
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
};

std::optional<Decoded> decode(std::span<const std::uint8_t> bytes);

// The forms of one mnemonic. Their registers, addresses and immediates are placeholders.
using Forms = std::vector<Decoded>;
const std::vector<Forms>& catalogue(Family family);

}  // namespace differential
