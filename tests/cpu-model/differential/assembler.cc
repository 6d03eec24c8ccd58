#include "tests/cpu-model/differential/assembler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tests/cpu-model/differential/catalogue.h"
#include "tests/cpu-model/differential/layout.h"

namespace differential {
namespace {

// Zydis's tables do not say how a shift's flags depend on its count.
std::uint64_t undefined_after(const Decoded& decoded, std::uint64_t before) {
  const ZydisDecodedInstruction& instruction = decoded.instruction;
  const ZydisAccessedFlags& flags = *instruction.cpu_flags;
  const std::uint64_t written = flags.modified | flags.set_0 | flags.set_1;
  const bool shifts = instruction.meta.category == ZYDIS_CATEGORY_SHIFT;
  if (!shifts && instruction.meta.category != ZYDIS_CATEGORY_ROTATE) {
    return ((before & ~written) | flags.undefined) & kArithmeticFlags;
  }

  const unsigned width = instruction.operand_width;
  const ZydisDecodedOperand& operand = decoded.operands[instruction.operand_count_visible - 1];
  const bool known = operand.type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
  const unsigned count = known ? operand.imm.value.u % std::max(width, 32U) : 31;
  if (count == 0) return before;
  std::uint64_t undefined = (known ? before & ~written : before) | flags.undefined;
  if (count != 1) undefined |= ZYDIS_CPUFLAG_OF;
  if (shifts && count >= width) undefined |= ZYDIS_CPUFLAG_CF;
  return undefined;
}

}  // namespace

Operand reg(ZydisRegister name) {
  Operand operand = {};
  operand.type = ZYDIS_OPERAND_TYPE_REGISTER;
  operand.reg.value = name;
  return operand;
}

Operand immediate(std::int64_t value) {
  Operand operand = {};
  operand.type = ZYDIS_OPERAND_TYPE_IMMEDIATE;
  operand.imm.s = value;
  return operand;
}

Operand memory(unsigned bytes, ZydisRegister base, std::int64_t displacement, ZydisRegister index,
               unsigned scale) {
  Operand operand = {};
  operand.type = ZYDIS_OPERAND_TYPE_MEMORY;
  operand.mem = {base, index, static_cast<ZyanU8>(scale), displacement,
                 static_cast<ZyanU16>(bytes)};
  return operand;
}

ZydisRegister general(unsigned number, unsigned bits) {
  constexpr unsigned kHighBytes = 4;  // Zydis numbers AH to BH before SPL
  if (bits == 8) {
    return ZydisRegisterEncode(ZYDIS_REGCLASS_GPR8, number < 4 ? number : number + kHighBytes);
  }
  if (bits == 16) return ZydisRegisterEncode(ZYDIS_REGCLASS_GPR16, number);
  return ZydisRegisterEncode(bits == 32 ? ZYDIS_REGCLASS_GPR32 : ZYDIS_REGCLASS_GPR64, number);
}

bool Assembler::try_emit(ZydisMnemonic mnemonic, std::span<const Operand> operands,
                         ZydisInstructionAttributes prefixes) {
  ZydisEncoderRequest request = {};
  request.machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
  request.allowed_encodings =
      ZydisEncodableEncoding(ZYDIS_ENCODABLE_ENCODING_LEGACY | ZYDIS_ENCODABLE_ENCODING_VEX);
  request.mnemonic = mnemonic;
  request.prefixes = prefixes;
  request.operand_count = operands.size();
  std::ranges::copy(operands, request.operands);

  std::uint8_t buffer[ZYDIS_MAX_INSTRUCTION_LENGTH];
  ZyanUSize length = sizeof buffer;
  if (ZYAN_FAILED(ZydisEncoderEncodeInstructionAbsolute(&request, buffer, &length, here()))) {
    return false;
  }
  const Decoded decoded = decode({buffer, length}).value();
  if (results_ == Results::kDefined &&
      (decoded.instruction.cpu_flags->tested & program_.undefined_flags) != 0) {
    return false;
  }
  program_.undefined_flags = undefined_after(decoded, program_.undefined_flags);
  program_.code.insert(program_.code.end(), buffer, buffer + length);
  return true;
}

void Assembler::emit(ZydisMnemonic mnemonic, std::initializer_list<Operand> operands,
                     ZydisInstructionAttributes prefixes) {
  if (!try_emit(mnemonic, operands, prefixes)) {
    throw std::logic_error(fmt::format("cannot emit {} after:\n{}",
                                       ZydisMnemonicGetString(mnemonic), listing(program_)));
  }
}

void Assembler::land(const Jump& jump) {
  const std::uint32_t distance = program_.code.size() - jump.end;
  std::memcpy(&program_.code[jump.end - sizeof distance], &distance, sizeof distance);
  program_.undefined_flags |= jump.undefined_flags;
}

void Assembler::forget_flags() {
  program_.undefined_flags = kArithmeticFlags;
}

void Assembler::push_flags() {
  program_.code.push_back(0x9c);
}

std::string listing(const Program& program) {
  std::string text;
  ZydisDisassembledInstruction line;
  for (std::size_t offset = 0; offset < program.code.size(); offset += line.info.length) {
    ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, program.address + offset,
                          &program.code[offset], program.code.size() - offset, &line);
    const std::span bytes(&program.code[offset], line.info.length);
    text += fmt::format("{:x}  {:<30} {}\n", line.runtime_address,
                        fmt::format("{:02x}", fmt::join(bytes, "")), line.text);
  }
  return text;
}

}  // namespace differential
