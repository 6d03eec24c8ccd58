#include "tests/cpu-model/differential/catalogue.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace differential {
namespace {

using Bytes = std::vector<std::uint8_t>;

constexpr std::pair<Family, std::string_view> kIntegerMnemonics[] = {
    {Family::kArithmetic,
     " add sub cmp and or xor test inc dec neg not mov movzx movsx movsxd movbe lea cbw cwde cdqe"
     " cwd cdq cqo stc clc sahf "},
    {Family::kFlagReaders, " adc sbb adcx adox cmc lahf "},
    {Family::kShifts, " shl shr sar rol ror rcl rcr shld shrd shlx shrx sarx rorx "},
    {Family::kBits,
     " bt bts btr btc bsf bsr tzcnt lzcnt popcnt bswap andn bextr blsi blsr blsmsk bzhi pdep pext"
     " crc32 "},
    {Family::kMultiply, " mul imul mulx "},
    {Family::kExchange, " xchg xadd cmpxchg cmpxchg8b cmpxchg16b "},
};

// Their results differ between processors, or they write through RDI.
constexpr std::string_view kLeftOut[] = {"rcp", "rsqrt", "dpp", "maskmovdqu"};

std::optional<Family> vector_family(const ZydisDecodedInstruction& instruction) {
  switch (instruction.meta.isa_ext) {
    case ZYDIS_ISA_EXT_SSE:
    case ZYDIS_ISA_EXT_SSE2:
    case ZYDIS_ISA_EXT_SSE3:
    case ZYDIS_ISA_EXT_SSSE3:
    case ZYDIS_ISA_EXT_SSE4:
    case ZYDIS_ISA_EXT_AES:
    case ZYDIS_ISA_EXT_PCLMULQDQ:
      return Family::kSse;
    case ZYDIS_ISA_EXT_AVX:
    case ZYDIS_ISA_EXT_AVX2:
    case ZYDIS_ISA_EXT_FMA:
    case ZYDIS_ISA_EXT_F16C:
      return Family::kAvx;
    default:
      return std::nullopt;
  }
}

bool uses(const Decoded& form, std::initializer_list<ZydisRegisterClass> classes) {
  const std::span operands(form.operands.data(), form.instruction.operand_count);
  return std::ranges::any_of(operands, [&](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           std::ranges::count(classes, ZydisRegisterGetClass(operand.reg.value)) > 0;
  });
}

std::optional<Family> family_of(const Decoded& form) {
  const ZydisDecodedInstruction& instruction = form.instruction;
  const std::string name = ZydisMnemonicGetString(instruction.mnemonic);
  if (uses(form, {ZYDIS_REGCLASS_MMX, ZYDIS_REGCLASS_SEGMENT, ZYDIS_REGCLASS_CONTROL,
                  ZYDIS_REGCLASS_DEBUG})) {
    return std::nullopt;
  }
  if (uses(form, {ZYDIS_REGCLASS_XMM, ZYDIS_REGCLASS_YMM})) {
    const auto in_name = [&](std::string_view part) { return name.find(part) != name.npos; };
    return std::ranges::any_of(kLeftOut, in_name) ? std::nullopt : vector_family(instruction);
  }
  if (instruction.meta.category == ZYDIS_CATEGORY_SETCC ||
      instruction.meta.category == ZYDIS_CATEGORY_CMOV) {
    return Family::kFlagReaders;
  }
  for (const auto& [family, names] : kIntegerMnemonics) {
    if (names.find(" " + name + " ") != names.npos) return family;
  }
  return std::nullopt;
}

// Everything that can come before the opcode byte, with registers left at their defaults.
std::vector<Bytes> openings() {
  std::vector<Bytes> all;
  for (const Bytes& prefix : {Bytes{}, {0x66}, {0xf2}, {0xf3}, {0x66, 0xf2}, {0x66, 0xf3}}) {
    for (const std::uint8_t rex : {0x40, 0x48}) {
      for (const Bytes& map : {Bytes{}, {0x0f}, {0x0f, 0x38}, {0x0f, 0x3a}}) {
        Bytes& opening = all.emplace_back(prefix);
        opening.push_back(rex);
        opening.insert(opening.end(), map.begin(), map.end());
      }
    }
  }
  for (const std::uint8_t map : {0xe1, 0xe2, 0xe3}) {
    for (const unsigned wide : {0x78, 0xf8}) {
      for (unsigned length_and_prefix = 0; length_and_prefix < 8; ++length_and_prefix) {
        all.push_back({0xc4, map, static_cast<std::uint8_t>(wide | length_and_prefix)});
      }
    }
  }
  return all;
}

// Equal for forms that differ only in their placeholders.
std::vector<int> signature(const Decoded& form) {
  std::vector<int> parts = {form.instruction.mnemonic};
  for (unsigned i = 0; i < form.instruction.operand_count_visible; ++i) {
    const ZydisDecodedOperand& operand = form.operands[i];
    parts.insert(parts.end(), {operand.type, operand.size, operand.visibility});
  }
  return parts;
}

std::map<Family, std::vector<Forms>> enumerate() {
  std::map<Family, std::map<ZydisMnemonic, Forms>> found;
  std::set<std::vector<int>> seen;
  for (Bytes bytes : openings()) {
    const std::size_t opcode = bytes.size();
    bytes.resize(ZYDIS_MAX_INSTRUCTION_LENGTH);
    for (unsigned choice = 0; choice < 256 * 16; ++choice) {
      bytes[opcode] = choice >> 4;
      bytes[opcode + 1] = (choice & 7) << 3 | ((choice & 8) != 0 ? 0xc1 : 0x01);  // ModRM
      const auto form = decode(bytes);
      // A byte that was taken for an opcode may turn out to be a prefix.
      if (!form || form->instruction.opcode != bytes[opcode]) continue;
      const auto family = family_of(*form);
      if (family && seen.insert(signature(*form)).second) {
        found[*family][form->instruction.mnemonic].push_back(*form);
      }
    }
  }
  std::map<Family, std::vector<Forms>> families;
  for (auto& [family, mnemonics] : found) {
    for (auto& [mnemonic, forms] : mnemonics) families[family].push_back(std::move(forms));
  }
  return families;
}

}  // namespace

std::optional<Decoded> decode(std::span<const std::uint8_t> bytes) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  Decoded decoded;
  if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, bytes.data(), bytes.size(), &decoded.instruction,
                                         decoded.operands.data()))) {
    return std::nullopt;
  }
  return decoded;
}

const std::vector<Forms>& catalogue(Family family) {
  static const auto families = enumerate();
  return families.at(family);
}

}  // namespace differential
