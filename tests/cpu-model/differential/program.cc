#include "tests/cpu-model/differential/program.h"

#include <algorithm>
#include <string_view>

#include "tests/cpu-model/differential/assembler.h"
#include "tests/cpu-model/differential/catalogue.h"
#include "tests/cpu-model/differential/layout.h"
#include "tests/cpu-model/differential/random.h"

namespace differential {
namespace {

constexpr unsigned kRdx = 2;
constexpr ZydisRegister kDataPointer = ZYDIS_REGISTER_R15, kLoopCounter = ZYDIS_REGISTER_R14D;
// Far enough ahead that a branch gets a four-byte distance.
constexpr std::int64_t kFarAhead = 0x1000;
constexpr unsigned kMaxNesting = 2;

bool is_any(ZydisMnemonic mnemonic, std::initializer_list<ZydisMnemonic> choices) {
  return std::ranges::count(choices, mnemonic) > 0;
}

class Generator {
 public:
  explicit Generator(const Recipe& recipe)
      : recipe_(recipe),
        random_(recipe.seed),
        // Some programs run on into a second page.
        code_(kCode + (random_.one_in(4) ? 0xf00 + random_.below(0x100) : 0), recipe.results) {}

  Program finish() {
    for (unsigned i = 0; i < recipe_.length; ++i) item();
    code_.emit(ZYDIS_MNEMONIC_RET);
    return code_.program();
  }

 private:
  bool defined_only() const { return recipe_.results == Results::kDefined; }

  void item() {
    const unsigned choice = random_.below(nesting_ < kMaxNesting ? 40 : 33);
    if (choice < 30) return instruction();
    if (choice == 30) return divide();
    if (choice == 31) return string_operation();
    if (choice == 32) return flags_through_stack();
    if (choice < 36) return branch();
    if (choice == 36) return loop();
    if (choice == 37) return call();
    return choice == 38 ? push_and_pop() : stack_frame();
  }

  void block() {
    ++nesting_;
    for (unsigned left = 1 + random_.below(4); left > 0; --left) item();
    --nesting_;
  }

  Family family() {
    using enum Family;
    if (recipe_.mix != Mix::kInteger && !random_.one_in(4)) {
      return recipe_.mix == Mix::kAvx && !random_.one_in(4) ? kAvx : kSse;
    }
    return random_.pick({kArithmetic, kArithmetic, kArithmetic, kArithmetic, kFlagReaders,
                         kFlagReaders, kShifts, kShifts, kBits, kBits, kMultiply, kExchange});
  }

  // Mostly a few, so that results feed each other. Never RSP, R14 or R15.
  unsigned free_register() {
    return random_.one_in(2) ? random_.below(4) : random_.pick({5, 6, 7, 8, 9, 10, 11, 12, 13});
  }

  Operand any_register(ZydisRegisterClass kind) {
    if (kind == ZYDIS_REGCLASS_XMM || kind == ZYDIS_REGCLASS_YMM) {
      return reg(ZydisRegisterEncode(kind, random_.below(random_.one_in(2) ? 4 : 16)));
    }
    if (kind == ZYDIS_REGCLASS_GPR8 && random_.one_in(3)) {
      return reg(ZydisRegister(ZYDIS_REGISTER_AH + random_.below(4)));
    }
    const unsigned bits = ZydisRegisterClassGetWidth(ZYDIS_MACHINE_MODE_LONG_64, kind);
    return reg(general(free_register(), bits));
  }

  // May first emit an instruction that bounds a register, leaving the flags alone.
  Operand any_memory(unsigned bytes, bool aligned) {
    std::int64_t offset = 32 + random_.below(random_.one_in(4) ? 224 : 40);
    if (aligned || random_.one_in(2)) offset -= offset % bytes;
    const unsigned other = free_register();
    switch (random_.below(10)) {
      case 0:
        return memory(bytes, ZYDIS_REGISTER_RIP, kData + offset);
      case 1:
        return memory(bytes, ZYDIS_REGISTER_R15D, offset);
      case 2:
        code_.emit(ZYDIS_MNEMONIC_LEA, {reg(general(other, 64)), memory(8, kDataPointer, 256)});
        return memory(bytes, general(other, 64), offset - 256);
      case 3:
        if (aligned) break;
        code_.emit(ZYDIS_MNEMONIC_MOVZX, {reg(general(other, 32)), reg(general(other, 8))});
        return memory(bytes, kDataPointer, offset, general(other, 64), 1U << random_.below(4));
      case 4:
        if (aligned) break;
        return memory(bytes, ZYDIS_REGISTER_RSP, -32 - std::int64_t{random_.below(16)});
      default:
        break;
    }
    return memory(bytes, kDataPointer, offset);
  }

  Operand any_address() {
    const unsigned bits = random_.one_in(4) ? 32 : 64;
    const ZydisRegister base = general(free_register(), bits);
    const ZydisRegister index = general(free_register(), bits);
    const auto displacement = static_cast<std::int32_t>(random_.integer());
    return memory(bits / 8, base, displacement, index, 1U << random_.below(4));
  }

  Operand any_immediate(const ZydisDecodedOperand& model) {
    const unsigned spare = 64 - model.size;
    const std::uint64_t top = random_.integer() << spare;
    return immediate(model.imm.is_signed ? static_cast<std::int64_t>(top) >> spare
                                         : static_cast<std::int64_t>(top >> spare));
  }

  Operand any_operand(const ZydisDecodedOperand& model, bool aligned) {
    const bool fixed = model.visibility == ZYDIS_OPERAND_VISIBILITY_IMPLICIT;
    if (model.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
      return fixed ? immediate(model.imm.value.s) : any_immediate(model);
    }
    if (model.type == ZYDIS_OPERAND_TYPE_MEMORY) {
      return model.mem.type == ZYDIS_MEMOP_TYPE_AGEN ? any_address()
                                                     : any_memory(model.size / 8, aligned);
    }
    Operand operand =
        fixed ? reg(model.reg.value) : any_register(ZydisRegisterGetClass(model.reg.value));
    operand.reg.is4 = model.encoding == ZYDIS_OPERAND_ENCODING_IS4;
    return operand;
  }

  static bool needs_alignment(const Decoded& form) {
    const std::string_view name = ZydisMnemonicGetString(form.instruction.mnemonic);
    if (name.find("movu") != name.npos || name.ends_with("dqu")) return false;
    // A host may punish an atomic access that spans cache lines.
    return name == "xchg" ||
           std::ranges::any_of(std::span(form.operands.data(), form.instruction.operand_count),
                               [](const auto& operand) {
                                 return operand.type == ZYDIS_OPERAND_TYPE_MEMORY &&
                                        operand.size >= 128;
                               });
  }

  void instruction() {
    for (;;) {
      const auto& mnemonics = catalogue(family());
      const Forms& forms = mnemonics[random_.below(mnemonics.size())];
      const Assembler before = code_;
      if (try_form(forms[random_.below(forms.size())])) return;
      code_ = before;
    }
  }

  bool try_form(const Decoded& form) {
    const ZydisDecodedInstruction& model = form.instruction;
    const bool locked = (model.attributes & ZYDIS_ATTRIB_ACCEPTS_LOCK) != 0 && random_.one_in(4);
    std::vector<Operand> operands;
    for (unsigned i = 0; i < model.operand_count_visible; ++i) {
      operands.push_back(any_operand(form.operands[i], locked || needs_alignment(form)));
    }
    return make_safe(model, operands) &&
           code_.try_emit(model.mnemonic, operands, locked ? ZYDIS_ATTRIB_HAS_LOCK : 0);
  }

  // Keeps an instruction within the data, and within what is defined if that is asked for.
  bool make_safe(const ZydisDecodedInstruction& model, std::vector<Operand>& operands) {
    const ZydisMnemonic mnemonic = model.mnemonic;
    if (is_any(mnemonic,
               {ZYDIS_MNEMONIC_BT, ZYDIS_MNEMONIC_BTS, ZYDIS_MNEMONIC_BTR, ZYDIS_MNEMONIC_BTC}) &&
        operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY &&
        operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER) {
      operands[0] = memory(operands[0].mem.size, kDataPointer, 48);
      code_.emit(ZYDIS_MNEMONIC_MOVSX, {operands[1], reg(general(free_register(), 8))});
    }
    if (!defined_only()) return true;
    if (is_any(mnemonic, {ZYDIS_MNEMONIC_BSF, ZYDIS_MNEMONIC_BSR})) {
      if (operands[1].mem.base != kDataPointer || operands[1].mem.index != ZYDIS_REGISTER_NONE) {
        operands[1] = reg(general(free_register(), model.operand_width));
      }
      code_.emit(ZYDIS_MNEMONIC_BTS, {operands[1], immediate(random_.below(64))});
    }
    return model.operand_width != 16 ||
           !is_any(mnemonic, {ZYDIS_MNEMONIC_SHLD, ZYDIS_MNEMONIC_SHRD, ZYDIS_MNEMONIC_BSWAP});
  }

  void divide() {
    const unsigned bits = 8U << random_.below(4);
    const Operand divisor = random_.one_in(3) ? memory(bits / 8, kDataPointer, 40)
                                              : reg(general(random_.pick({1, 3, 6, 9}), bits));
    const Operand high = reg(bits == 8 ? ZYDIS_REGISTER_AH : general(kRdx, bits));
    code_.emit(ZYDIS_MNEMONIC_OR, {divisor, immediate(1)});
    if (random_.one_in(2)) {
      code_.emit(ZYDIS_MNEMONIC_AND, {divisor, immediate(~2)});  // so not -1 either
      code_.emit(bits == 8    ? ZYDIS_MNEMONIC_CBW
                 : bits == 16 ? ZYDIS_MNEMONIC_CWD
                 : bits == 32 ? ZYDIS_MNEMONIC_CDQ
                              : ZYDIS_MNEMONIC_CQO);
      return code_.emit(ZYDIS_MNEMONIC_IDIV, {divisor});
    }
    // The quotient fits if the dividend's high half is below the divisor.
    if (bits == 8 || random_.one_in(2)) {
      code_.emit(ZYDIS_MNEMONIC_XOR, {high, high});
    } else {
      code_.emit(ZYDIS_MNEMONIC_AND, {high, divisor});
      code_.emit(ZYDIS_MNEMONIC_SHR, {high, immediate(1)});
    }
    code_.emit(ZYDIS_MNEMONIC_DIV, {divisor});
  }

  // Source and target often overlap.
  void string_operation() {
    const bool compares = random_.one_in(3), backwards = random_.one_in(4);
    const ZydisMnemonic mnemonic =
        compares ? random_.pick({ZYDIS_MNEMONIC_CMPSB, ZYDIS_MNEMONIC_CMPSW, ZYDIS_MNEMONIC_CMPSQ,
                                 ZYDIS_MNEMONIC_SCASB, ZYDIS_MNEMONIC_SCASD, ZYDIS_MNEMONIC_SCASQ})
                 : random_.pick({ZYDIS_MNEMONIC_MOVSB, ZYDIS_MNEMONIC_MOVSW, ZYDIS_MNEMONIC_MOVSD,
                                 ZYDIS_MNEMONIC_MOVSQ, ZYDIS_MNEMONIC_STOSB, ZYDIS_MNEMONIC_STOSW,
                                 ZYDIS_MNEMONIC_STOSD, ZYDIS_MNEMONIC_STOSQ, ZYDIS_MNEMONIC_LODSB,
                                 ZYDIS_MNEMONIC_LODSD});
    for (const ZydisRegister pointer : {ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDI}) {
      code_.emit(ZYDIS_MNEMONIC_LEA,
                 {reg(pointer), memory(8, kDataPointer, 128 + random_.below(64))});
    }
    code_.emit(ZYDIS_MNEMONIC_AND, {reg(ZYDIS_REGISTER_ECX), immediate(15)});
    const ZydisInstructionAttributes repeat =
        compares ? random_.pick({ZYDIS_ATTRIB_HAS_REPE, ZYDIS_ATTRIB_HAS_REPNE})
                 : ZYDIS_ATTRIB_HAS_REP;
    // With no rounds a comparison would keep the flags, so they must all be defined.
    if (compares)
      code_.emit(ZYDIS_MNEMONIC_CMP, {reg(ZYDIS_REGISTER_EAX), reg(ZYDIS_REGISTER_EDX)});
    if (backwards) code_.emit(ZYDIS_MNEMONIC_STD);
    code_.emit(mnemonic, {}, random_.one_in(3) ? 0 : repeat);
    if (backwards) code_.emit(ZYDIS_MNEMONIC_CLD);
  }

  void flags_through_stack() {
    const Operand top = memory(8, ZYDIS_REGISTER_RSP, 0);
    const Operand value = any_register(ZYDIS_REGCLASS_GPR64);
    if (random_.one_in(2)) {
      code_.emit(ZYDIS_MNEMONIC_PUSH, {value});
      code_.emit(ZYDIS_MNEMONIC_AND, {top, immediate(kArithmeticFlags)});
      return code_.emit(ZYDIS_MNEMONIC_POPFQ);
    }
    const std::uint64_t defined = kArithmeticFlags & ~code_.program().undefined_flags;
    code_.push_flags();
    if (defined_only()) code_.emit(ZYDIS_MNEMONIC_AND, {top, immediate(defined)});
    code_.emit(ZYDIS_MNEMONIC_POP, {value});
  }

  Operand far_ahead() const { return immediate(code_.here() + kFarAhead); }

  void branch() {
    for (;; instruction()) {
      const ZydisMnemonic condition = random_.pick(
          {ZYDIS_MNEMONIC_JO, ZYDIS_MNEMONIC_JNO, ZYDIS_MNEMONIC_JB, ZYDIS_MNEMONIC_JNB,
           ZYDIS_MNEMONIC_JZ, ZYDIS_MNEMONIC_JNZ, ZYDIS_MNEMONIC_JBE, ZYDIS_MNEMONIC_JNBE,
           ZYDIS_MNEMONIC_JS, ZYDIS_MNEMONIC_JNS, ZYDIS_MNEMONIC_JP, ZYDIS_MNEMONIC_JNP,
           ZYDIS_MNEMONIC_JL, ZYDIS_MNEMONIC_JNL, ZYDIS_MNEMONIC_JLE, ZYDIS_MNEMONIC_JNLE});
      if (code_.try_emit(condition, std::array{far_ahead()})) break;
    }
    const Assembler::Jump over = code_.last_jump();
    block();
    code_.land(over);
  }

  void loop() {
    if (in_loop_) return branch();
    code_.emit(ZYDIS_MNEMONIC_MOV, {reg(kLoopCounter), immediate(2 + random_.below(4))});
    const std::uint64_t top = code_.here();
    code_.forget_flags();
    in_loop_ = true;
    block();
    in_loop_ = false;
    code_.emit(ZYDIS_MNEMONIC_DEC, {reg(kLoopCounter)});
    code_.emit(ZYDIS_MNEMONIC_JNZ, {immediate(top)});
  }

  void call() {
    code_.emit(ZYDIS_MNEMONIC_CALL, {far_ahead()});
    const Assembler::Jump to_function = code_.last_jump();
    code_.emit(ZYDIS_MNEMONIC_JMP, {far_ahead()});
    const Assembler::Jump over = code_.last_jump();
    code_.land(to_function);
    block();
    code_.emit(ZYDIS_MNEMONIC_RET);
    code_.land(over);
  }

  void push_and_pop() {
    const bool narrow = random_.one_in(5);
    const auto place = [&] {
      return random_.one_in(3) ? any_memory(narrow ? 2 : 8, false)
                               : any_register(narrow ? ZYDIS_REGCLASS_GPR16 : ZYDIS_REGCLASS_GPR64);
    };
    const auto constant = static_cast<std::int32_t>(random_.integer());
    code_.emit(ZYDIS_MNEMONIC_PUSH, {!narrow && random_.one_in(4) ? immediate(constant) : place()});
    block();
    code_.emit(ZYDIS_MNEMONIC_POP, {place()});
  }

  void stack_frame() {
    code_.emit(ZYDIS_MNEMONIC_ENTER, {immediate(16), immediate(0)});
    code_.emit(ZYDIS_MNEMONIC_PUSH, {reg(ZYDIS_REGISTER_RBP)});
    block();
    code_.emit(ZYDIS_MNEMONIC_POP, {reg(ZYDIS_REGISTER_RBP)});
    code_.emit(ZYDIS_MNEMONIC_LEAVE);
  }

  Recipe recipe_;
  Random random_;
  Assembler code_;
  unsigned nesting_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Program generate(const Recipe& recipe) {
  return Generator(recipe).finish();
}

}  // namespace differential
