// Encodes instructions one after another, and follows which flags they leave undefined.
#pragma once

#include <Zydis/Zydis.h>

#include <cstdint>
#include <initializer_list>
#include <span>

#include "tests/cpu-model/differential/program.h"

namespace differential {

using Operand = ZydisEncoderOperand;

Operand reg(ZydisRegister name);
Operand immediate(std::int64_t value);
// With RIP as the base, the displacement is the address itself.
Operand memory(unsigned bytes, ZydisRegister base, std::int64_t displacement,
               ZydisRegister index = ZYDIS_REGISTER_NONE, unsigned scale = 0);
// The general register with this number, in this many bits. Bytes are the low ones.
ZydisRegister general(unsigned number, unsigned bits);

class Assembler {
 public:
  Assembler(std::uint64_t address, Results results) : results_(results) {
    program_.address = address;
  }

  // False if there is no such instruction, or it would read a flag that must not be relied on.
  [[nodiscard]] bool try_emit(ZydisMnemonic mnemonic, std::span<const Operand> operands,
                              ZydisInstructionAttributes prefixes = 0);
  // Throws where try_emit would fail.
  void emit(ZydisMnemonic mnemonic, std::initializer_list<Operand> operands = {},
            ZydisInstructionAttributes prefixes = 0);

  struct Jump {
    std::size_t end;
    std::uint64_t undefined_flags;
  };
  // Follows a branch whose last four bytes are its distance. `land` points it at what comes next.
  Jump last_jump() const { return {program_.code.size(), program_.undefined_flags}; }
  void land(const Jump& jump);

  std::uint64_t here() const { return program_.address + program_.code.size(); }
  void forget_flags();
  // Emits PUSHFQ, whatever is undefined.
  void push_flags();
  const Program& program() const { return program_; }

 private:
  Results results_;
  Program program_;
};

}  // namespace differential
