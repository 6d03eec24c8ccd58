#include "cpu-model/jit/stencils/shape.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <vector>

#include "cpu-model/jit/state_layout.h"
#include "cpu/decoder/fetchdecode.h"
#include "cpu/decoder/ia_opcodes.h"

extern bxIAOpcodeTable BxOpcodesTable[];  // NOLINT(modernize-avoid-c-arrays)

namespace cpu {
namespace {

static_assert(std::has_unique_object_representations_v<Shape>);

constexpr unsigned kNoIndex = 4;
constexpr std::uint8_t kHasRex = 1U << 5;

struct OpcodeTraits {
  enum class Operand : std::uint8_t { kOther, kRegister, kByteRegister };

  std::array<Operand, kOpenOperands> operands = {};
  Shape::Open open = Shape::Open::kNothing;
  bool has_shapes = true;
};

// In shifts and vector instructions a byte chooses what is done, and is better known.
bool takes_byte_as_data(unsigned opcode) {
  const std::string_view name = get_bx_opcode_name(opcode);
  return std::ranges::any_of(std::array{"BX_IA_MOV_", "BX_IA_CMP_", "BX_IA_TEST_", "BX_IA_AND_",
                                        "BX_IA_OR_", "BX_IA_XOR_", "BX_IA_ADD_", "BX_IA_SUB_"},
                             [name](const char* start) { return name.starts_with(start); });
}

void describe_immediate(OpcodeTraits& traits, unsigned opcode, unsigned type) {
  if (type == BX_IMMQ) {
    traits.open = Shape::Open::kWide;
  } else if (type > BX_IMMQ) {
    traits.has_shapes = false;
  } else if (type > BX_IMMB || (type == BX_IMMB && takes_byte_as_data(opcode))) {
    traits.open = Shape::Open::kImmediate;
  }
}

OpcodeTraits describe(unsigned opcode) {
  const bxIAOpcodeTable& entry = BxOpcodesTable[opcode];
  OpcodeTraits traits;
  traits.has_shapes = (entry.opflags & (BX_PREPARE_FPU | BX_PREPARE_MMX | BX_PREPARE_EVEX)) == 0;
  for (std::size_t n = 0; n < kOpenOperands; ++n) {
    const unsigned origin = BX_DISASM_SRC_ORIGIN(entry.src[n]);
    const unsigned type = BX_DISASM_SRC_TYPE(entry.src[n]);
    if (origin == BX_SRC_IMM || origin == BX_SRC_BRANCH_OFFSET) {
      describe_immediate(traits, opcode, type);
    } else if (origin == BX_SRC_VSIB) {
      traits.has_shapes = false;
    } else if (origin == BX_SRC_VECTOR_RM) {
      traits.operands[n] = OpcodeTraits::Operand::kRegister;
    } else if (origin >= BX_SRC_EAX && origin <= BX_SRC_VIB && type == BX_GPR8) {
      traits.operands[n] = OpcodeTraits::Operand::kByteRegister;
    } else if (origin >= BX_SRC_EAX && origin <= BX_SRC_VIB &&
               ((type >= BX_GPR16 && type <= BX_GPR64) || type == BX_VMM_REG)) {
      traits.operands[n] = OpcodeTraits::Operand::kRegister;
    }
  }
  return traits;
}

const OpcodeTraits& traits_of(unsigned opcode) {
  static const std::vector<OpcodeTraits> all = [] {
    std::vector<OpcodeTraits> traits(BX_IA_LAST);
    for (unsigned each = 0; each < traits.size(); ++each) traits[each] = describe(each);
    return traits;
  }();
  return all[opcode];
}

std::int64_t anchor() {
  return std::bit_cast<std::int64_t>(plain(&BX_CPU_C::NOP));
}

std::int32_t from_anchor(BxExecutePtr_tR handler) {
  constexpr std::int32_t kNone = 1;  // no function begins there
  return handler == nullptr
             ? kNone
             : static_cast<std::int32_t>(std::bit_cast<std::int64_t>(plain(handler)) - anchor());
}

BxExecutePtr_tR handler_at(std::int32_t distance) {
  if (distance == from_anchor(nullptr)) return nullptr;
  return std::bit_cast<BxExecutePtr_tR>(std::array<std::int64_t, 2>{anchor() + distance, 0});
}

void record(Shape& shape, const bxInstruction_c& example) {
  static_assert(sizeof shape.decoded == sizeof example.metaInfo + sizeof example.metaData);
  shape.handlers = {from_anchor(example.execute1), from_anchor(example.execute2())};
  std::memcpy(shape.decoded.data(), &example.metaInfo, sizeof example.metaInfo);
  std::ranges::copy(example.metaData, shape.decoded.begin() + sizeof example.metaInfo);
  shape.immediate = example.Id();
}

unsigned add_stand_in(ShapedInstruction& shaped, unsigned number) {
  const StateLayout& layout = StateLayout::get();
  const unsigned n = shaped.shape.stand_ins++;
  const unsigned stand_in = kFirstStandIn + n;
  shaped.holes[Hole::kRegister + n] = layout.general_register(number).offset - state_bias();
  shaped.holes[Hole::kVector + n] =
      layout.vector_register(number).offset - layout.vector_register(stand_in).offset;
  shaped.open_registers |= 1U << number;
  return stand_in;
}

void open_registers(ShapedInstruction& shaped, bxInstruction_c& example, std::uint16_t fixed) {
  const OpcodeTraits& traits = traits_of(example.getIaOpcode());
  std::array<std::uint8_t, BX_GENERAL_REGISTERS> stand_ins = {};
  bool needs_rex = false;
  for (std::size_t n = 0; n < kOpenOperands; ++n) {
    const unsigned number = example.getSrcReg(n);
    if (traits.operands[n] == OpcodeTraits::Operand::kOther || number >= stand_ins.size()) continue;
    const bool is_high_byte = traits.operands[n] == OpcodeTraits::Operand::kByteRegister &&
                              example.extend8bitL() == 0 && (number & 4) != 0;
    if (is_high_byte || (fixed >> number & 1) != 0) {
      needs_rex = true;
      continue;
    }
    if (stand_ins[number] == 0) stand_ins[number] = add_stand_in(shaped, number);
    example.setSrcReg(n, stand_ins[number]);
  }
  if (!needs_rex) example.metaInfo.metaInfo1 &= ~kHasRex;
}

// False if they cannot be inlined.
bool open_probes(ShapedInstruction& shaped, const MatchingProbes& probes) {
  std::size_t count = 0;
  for (const auto* list : probes.lists()) {
    for (const InstructionProbe& probe : *list) {
      if (probe.filter.address || count == kOpenProbes) return false;
      shaped.holes[Hole::kProbeState + count++] = std::bit_cast<std::int64_t>(probe.state);
    }
  }
  shaped.shape.probes = probes.identity;
  shaped.probes = &probes;
  return true;
}

Shape::Stack use_of_stack(const bxInstruction_c& decoded) {
  switch (decoded.modC0() != 0 ? decoded.getIaOpcode() : BX_IA_ERROR) {
    case BX_IA_PUSH_Eq:
    case BX_IA_PUSH_Op64_Id:
    case BX_IA_PUSH_Op64_sIb:
    case BX_IA_CALL_Jq:
    case BX_IA_CALL_Eq:
      return Shape::Stack::kPushes;
    case BX_IA_POP_Eq:
    case BX_IA_RET_Op64:
      return Shape::Stack::kPops;
    default:
      return Shape::Stack::kNo;
  }
}

bool moves_stack_before_forming_address(const bxInstruction_c& decoded) {
  return decoded.modC0() == 0 &&
         (decoded.getIaOpcode() == BX_IA_POP_Eq || decoded.getIaOpcode() == BX_IA_POP_Ew);
}

}  // namespace

bxInstruction_c Shape::example() const {
  bxInstruction_c example = {};
  example.execute1 = handler_at(handlers[0]);
  example.handlers.execute2 = handler_at(handlers[1]);
  std::memcpy(&example.metaInfo, decoded.data(), sizeof example.metaInfo);
  std::copy(decoded.begin() + sizeof example.metaInfo, decoded.end(), example.metaData);
  example.modRMForm.Id = immediate;
  return example;
}

std::optional<ShapedInstruction> shape_of(const Instruction& instruction, Mode mode,
                                          std::int64_t next_offset, std::uint16_t fixed_registers) {
  bxInstruction_c example = instruction.decoded;
  const OpcodeTraits& traits = traits_of(example.getIaOpcode());
  const Flow flow = instruction.flow();
  if (!traits.has_shapes || flow == Flow::kAnywhere ||
      moves_stack_before_forming_address(example)) {
    return std::nullopt;
  }
  ShapedInstruction shaped;
  Shape& shape = shaped.shape;
  shape.open = traits.open;
  shape.stack = use_of_stack(example);
  if (instruction.probes == nullptr) {
    example.setILen(0);
    open_registers(shaped, example, fixed_registers | 1U << BX_64BIT_REG_RSP);
  } else {
    if (!open_probes(shaped, *instruction.probes)) return std::nullopt;
    shape.user = mode.user();
    if (flow == Flow::kCall) {
      const bool is_short = std::abs(instruction.displacement()) < kShortCall;
      shape.open = is_short ? Shape::Open::kNothing : Shape::Open::kFarCall;
    }
  }
  shape.stays_in_page =
      flow >= Flow::kConditional && flow <= Flow::kCall &&
      static_cast<std::uint64_t>(next_offset + instruction.displacement()) < kPageSize;
  shaped.holes[Hole::kNextOffset] = next_offset;
  shaped.holes[Hole::kImmediate] = static_cast<std::int32_t>(example.Id());
  shaped.holes[Hole::kWide] = static_cast<std::int64_t>(example.Iq());
  if (shape.open != Shape::Open::kNothing) example.modRMForm.Id = 0;

  // The address arrives in the register that otherwise stands for no base.
  example.setSibBase(BX_NIL_REGISTER);
  example.setSibIndex(kNoIndex);
  example.setSibScale(0);
  if (example.seg() < BX_SEG_REG_FS) example.setSeg(BX_SEG_REG_DS);
  record(shape, example);
  return shaped;
}

ShapedInstruction shape_of_address(const Instruction& instruction, std::int64_t next_offset) {
  const bxInstruction_c& decoded = instruction.decoded;
  ShapedInstruction shaped;
  bxInstruction_c lea = {};
  lea.execute1 = &BX_CPU_C::LEA_GqM;
  lea.setIaOpcode(BX_IA_LEA_GqM);
  lea.init(/*os32=*/1, /*as32=*/1, /*os64=*/1, /*as64=*/1);
  lea.setSrcReg(0, BX_TMP_REGISTER);
  const unsigned base = decoded.sibBase();
  const bool is_open = base < BX_GENERAL_REGISTERS && base != BX_64BIT_REG_RSP;
  lea.setSibBase(is_open ? add_stand_in(shaped, base) : base);
  const bool is_indexed = decoded.sibIndex() != kNoIndex;
  lea.setSibIndex(is_indexed ? add_stand_in(shaped, decoded.sibIndex()) : kNoIndex);
  lea.setSibScale(is_indexed ? decoded.sibScale() : 0);
  const std::int64_t displacement =
      decoded.displ32s() + (base == BX_64BIT_REG_RIP ? next_offset : 0);
  shaped.holes[Hole::kImmediate] = displacement;
  shaped.shape.open = displacement == 0 ? Shape::Open::kNothing : Shape::Open::kDisplacement;
  shaped.shape.forms_address = true;
  record(shaped.shape, lea);
  return shaped;
}

}  // namespace cpu
