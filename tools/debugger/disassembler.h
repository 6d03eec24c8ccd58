// One instruction at a time, by Capstone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "monitors/address_space.h"

namespace tools::debugger {

struct Disassembled {
  enum class Flow : std::uint8_t { kNext, kCallOrJump, kReturn };

  sva::Virtual address;
  unsigned size = 0;  // 0 if the bytes are unmapped or no instruction; `text` then says so
  std::string text;   // in Intel's syntax
  Flow flow = Flow::kNext;
  std::optional<sva::Virtual> target = std::nullopt;   // of a direct branch
  std::optional<sva::Virtual> operand = std::nullopt;  // in memory, by the registers given
};

// `code_bits` is 16, 32 or 64.
Disassembled disassemble(const monitors::AddressSpace& space, sva::Virtual address,
                         unsigned code_bits, const cpu::Registers& registers);

}  // namespace tools::debugger
