#include "tools/debugger/disassembler.h"

#include <capstone/capstone.h>

#include <algorithm>
#include <array>
#include <span>

#include "cpu-model/check.h"
#include "tools/text.h"

namespace tools::debugger {
namespace {

constexpr std::size_t kLongestInstruction = 15;

class Capstone {
 public:
  explicit Capstone(unsigned bits) {
    const cs_mode mode = bits == 64 ? CS_MODE_64 : bits == 32 ? CS_MODE_32 : CS_MODE_16;
    cpu::check(cs_open(CS_ARCH_X86, mode, &handle_) == CS_ERR_OK, "Capstone knows x86");
    cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
    instruction_ = cs_malloc(handle_);
  }
  ~Capstone() {
    cs_free(instruction_, 1);
    cs_close(&handle_);
  }
  Capstone(const Capstone&) = delete;
  Capstone& operator=(const Capstone&) = delete;

  const cs_insn* decode(const std::uint8_t* bytes, std::size_t size, std::uint64_t address) {
    return cs_disasm_iter(handle_, &bytes, &size, &address, instruction_) ? instruction_ : nullptr;
  }
  bool is_in(unsigned group) const { return cs_insn_group(handle_, instruction_, group); }

 private:
  csh handle_ = 0;
  cs_insn* instruction_ = nullptr;
};

// Nothing for the narrower registers, which 64-bit kernels do not use in addresses.
std::optional<std::uint64_t> value_of(x86_reg name, const cpu::Registers& registers,
                                      sva::Virtual next) {
  constexpr std::array kInEncodingOrder = {X86_REG_RAX, X86_REG_RCX, X86_REG_RDX, X86_REG_RBX,
                                           X86_REG_RSP, X86_REG_RBP, X86_REG_RSI, X86_REG_RDI,
                                           X86_REG_R8,  X86_REG_R9,  X86_REG_R10, X86_REG_R11,
                                           X86_REG_R12, X86_REG_R13, X86_REG_R14, X86_REG_R15};
  if (name == X86_REG_INVALID) return 0;
  if (name == X86_REG_RIP) return next.value();
  const auto* found = std::ranges::find(kInEncodingOrder, name);
  if (found == kInEncodingOrder.end()) return std::nullopt;
  return registers.general[found - kInEncodingOrder.begin()];
}

std::optional<sva::Virtual> address_of(const x86_op_mem& memory, const cpu::Registers& registers,
                                       sva::Virtual next) {
  const auto base = value_of(memory.base, registers, next);
  const auto index = value_of(memory.index, registers, next);
  if (!base || !index) return std::nullopt;
  const cpu::Virtual segment = memory.segment == X86_REG_FS   ? registers.fs_base
                               : memory.segment == X86_REG_GS ? registers.gs_base
                                                              : cpu::Virtual();
  return sva::Virtual(segment.value() + *base + (*index * memory.scale) + memory.disp);
}

}  // namespace

Disassembled disassemble(const monitors::AddressSpace& space, sva::Virtual address,
                         unsigned code_bits, const cpu::Registers& registers) {
  std::array<std::uint8_t, kLongestInstruction> bytes = {};
  std::size_t size = bytes.size();
  while (size > 0 && !space.read(address, std::as_writable_bytes(std::span(bytes).first(size)))) {
    --size;
  }
  Capstone capstone(code_bits);
  const cs_insn* decoded = capstone.decode(bytes.data(), size, address.value());
  if (decoded == nullptr) {
    return {.address = address, .text = size == 0 ? "(not readable)" : "(unknown instruction)"};
  }

  Disassembled result = {
      .address = address,
      .size = decoded->size,
      .text = std::string(trim(std::string(decoded->mnemonic) + " " + decoded->op_str))};
  if (capstone.is_in(CS_GRP_RET)) {
    result.flow = Disassembled::Flow::kReturn;
  } else if (capstone.is_in(CS_GRP_CALL) || capstone.is_in(CS_GRP_JUMP)) {
    result.flow = Disassembled::Flow::kCallOrJump;
  }
  const bool touches_memory = decoded->id != X86_INS_LEA && decoded->id != X86_INS_NOP;
  const cs_x86& detail = decoded->detail->x86;
  for (const cs_x86_op& operand : std::span(detail.operands, detail.op_count)) {
    if (operand.type == X86_OP_IMM && result.flow == Disassembled::Flow::kCallOrJump) {
      result.target = sva::Virtual(operand.imm);
    } else if (operand.type == X86_OP_MEM && touches_memory && !result.operand) {
      result.operand = address_of(operand.mem, registers, address + result.size);
    }
  }
  return result;
}

}  // namespace tools::debugger
