#include "cpu-model/core/instruction.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "cpu-model/core/mmu.h"
#include "cpu-model/core/vmx_failure.h"
#include "cpu-model/processors.h"
#include "cpu/decoder/fetchdecode.h"
#include "cpu/decoder/ia_opcodes.h"

int fetchDecode32(const Bit8u* bytes, bool is_32, bxInstruction_c* instruction, unsigned size);
int fetchDecode64(const Bit8u* bytes, bxInstruction_c* instruction, unsigned size);
extern bxIAOpcodeTable BxOpcodesTable[];  // NOLINT(modernize-avoid-c-arrays)

namespace cpu {
namespace {

const std::vector<bxIAOpcodeTable>& all_opcodes() {
  static const std::vector<bxIAOpcodeTable> original(BxOpcodesTable, BxOpcodesTable + BX_IA_LAST);
  return original;
}

bool is_string(unsigned opcode) {
  return std::string_view(get_bx_opcode_name(opcode)).starts_with("BX_IA_REP_");
}

Flow flow_of(unsigned opcode) {
  switch (opcode) {
    case BX_IA_JO_Jq ... BX_IA_JNLE_Jq:
    case BX_IA_JO_Jbq ... BX_IA_JNLE_Jbq:
    case BX_IA_LOOPNE_Jbq ... BX_IA_JRCXZ_Jbq:
      return Flow::kConditional;
    case BX_IA_JMP_Jq:
    case BX_IA_JMP_Jbq:
      return Flow::kJump;
    case BX_IA_CALL_Jq:
      return Flow::kCall;
    case BX_IA_JMP_Eq:
      return Flow::kIndirectJump;
    case BX_IA_CALL_Eq:
      return Flow::kIndirectCall;
    case BX_IA_RET_Op64:
    case BX_IA_RET_Op64_Iw:
      return Flow::kReturn;
    default:
      const bool ends_block = (all_opcodes()[opcode].opflags & BX_TRACE_END) != 0;
      return is_string(opcode) || ends_block ? Flow::kAnywhere : Flow::kNext;
  }
}

bool is_for(const InstructionProbe& probe, Virtual address) {
  return probe.filter.address.value_or(address) == address;
}

std::uint64_t start_of(Cpu& cpu, const Cue& cue) {
  const unsigned* number = std::get_if<unsigned>(&cue.start);
  if (number == nullptr) return *std::get<const std::uint64_t*>(cue.start);
  return *number == Cue::kGsBase ? cpu.sregs[BX_SEG_REG_GS].cache.u.segment.base : cpu.reg(*number);
}

// Stitched code tests the same by the fast path, which knows nothing that the TLB does not.
bool is_given(Cpu& cpu, const Cue& cue) {
  std::uint64_t value = start_of(cpu, cue);
  for (const std::int32_t offset : cue.loads) {
    const auto word = cpu.mmu().cached_word(Virtual(value + offset));
    if (!word) return true;
    value = *word;
  }
  return ((value & cue.bits) != 0) == (cue.wants == Cue::Wants::kAnyBit);
}

bool is_cued(Cpu& cpu, const InstructionProbe& probe) {
  return probe.cues.empty() ||
         std::ranges::any_of(probe.cues, [&](const Cue& cue) { return is_given(cpu, cue); });
}

Verdict ask(Cpu& cpu, std::span<const InstructionProbe> probes, const ProbeEvent& event) {
  const std::uint64_t rip = cpu.rip();
  Verdict strongest = Verdict::kAllow;
  for (const InstructionProbe& probe : probes) {
    if (is_for(probe, Virtual(event.address)) && is_cued(cpu, probe)) {
      strongest = std::max(strongest, probe.function(probe.state, &event));
    }
    if (cpu.rip() != rip) break;
  }
  return strongest;
}

bool is_empty_string(Cpu& cpu, const Instruction& instruction) {
  const bxInstruction_c& decoded = instruction.decoded;
  return decoded.repUsedL() != 0 && (cpu.reg(kRcx) & decoded.asize_mask()) == 0 &&
         is_string(decoded.getIaOpcode());
}

}  // namespace

Flow Instruction::flow() const {
  static const std::vector<Flow> flows = [] {
    std::vector<Flow> all(BX_IA_LAST);
    for (unsigned opcode = 0; opcode < all.size(); ++opcode) all[opcode] = flow_of(opcode);
    return all;
  }();
  return flows[decoded.getIaOpcode()];
}

InstructionClass Instruction::instruction_class() const {
  switch (decoded.getIaOpcode()) {
    case BX_IA_CALL_Jq:
      return InstructionClass::kCall;
    case BX_IA_CALL_Eq:
      return InstructionClass::kIndirectCall;
    case BX_IA_JMP_Eq:
      return InstructionClass::kIndirectJump;
    case BX_IA_RET_Op64:
    case BX_IA_RET_Op64_Iw:
      return InstructionClass::kReturn;
    case BX_IA_IRET_Op16:
    case BX_IA_IRET_Op32:
    case BX_IA_IRET_Op64:
      return InstructionClass::kInterruptReturn;
    case BX_IA_SYSCALL:
    case BX_IA_SYSCALL_LEGACY:
    case BX_IA_SYSENTER:
      return InstructionClass::kSystemCall;
    case BX_IA_SYSRET:
    case BX_IA_SYSRET_LEGACY:
    case BX_IA_SYSEXIT:
      return InstructionClass::kSystemReturn;
    case BX_IA_MOV_CR0Rd ... BX_IA_MOV_CR4Rd:
    case BX_IA_MOV_CR0Rq ... BX_IA_MOV_CR4Rq:
      return InstructionClass::kControlRegisterWrite;
    case BX_IA_WRMSR:
      return InstructionClass::kMsrWrite;
    case BX_IA_VMLAUNCH:
    case BX_IA_VMRESUME:
      return InstructionClass::kVmEntry;
    case BX_IA_VMPTRLD_Mq:
      return InstructionClass::kVmcsLoad;
    case BX_IA_VMXON_Mq:
      return InstructionClass::kVmxOn;
    case BX_IA_VMXOFF:
      return InstructionClass::kVmxOff;
    case BX_IA_LIDT_Ms:
    case BX_IA_LIDT_Op64_Ms:
      return InstructionClass::kInterruptTableLoad;
    case BX_IA_CPUID:
      return InstructionClass::kCpuid;
    default:
      return InstructionClass::kOther;
  }
}

void restore_opcode_table() {
  std::ranges::copy(all_opcodes(), BxOpcodesTable);
}

bool decode(Cpu& cpu, std::span<const std::byte> bytes, Instruction& instruction) {
  instruction = {};
  const auto* start = reinterpret_cast<const Bit8u*>(bytes.data());
  const int status = cpu.mode.is_64_bit() ? fetchDecode64(start, &instruction.decoded, bytes.size())
                                          : fetchDecode32(start, cpu.mode.is_32_bit(),
                                                          &instruction.decoded, bytes.size());
  if (status < 0) return false;
  cpu.assignHandler(&instruction.decoded, cpu.mode.bochs_fetch_mode());
  return true;
}

ProbeEvent event_for(Cpu& cpu, const Instruction& instruction) {
  ProbeEvent event = {.address = cpu.linear_rip().value(),
                      .next = cpu.linear_rip().value() + instruction.size(),
                      .target = 0,
                      .registers = {},
                      .cpu = cpu.index(),
                      .register_number = 0,
                      .instruction_class = instruction.instruction_class(),
                      .user = cpu.mode.user()};
  for (unsigned n = 0; n < event.registers.size(); ++n) event.registers[n] = cpu.reg(n);
  const auto low_half = [&](unsigned number) {
    return static_cast<std::uint32_t>(cpu.reg(number));
  };
  if (event.instruction_class == InstructionClass::kControlRegisterWrite) {
    const unsigned source = instruction.decoded.src();
    event.register_number = instruction.decoded.dst();
    event.target = cpu.mode.is_64_bit() ? cpu.reg(source) : low_half(source);
  } else if (event.instruction_class == InstructionClass::kMsrWrite) {
    event.register_number = low_half(kRcx);
    event.target = (cpu.reg(kRdx) << 32) | low_half(kRax);
  }
  return event;
}

void execute_with_probes(Cpu& cpu, const Instruction& instruction) {
  const MatchingProbes& probes = *instruction.probes;
  const std::uint64_t next = cpu.rip() + instruction.size();
  // The frame may be running as another page than the probe's.
  const auto is_here = [here = cpu.linear_rip()](const auto& probe) { return is_for(probe, here); };
  const bool is_probed = std::ranges::any_of(probes.before, is_here) ||
                         std::ranges::any_of(probes.with_target, is_here);
  if (!is_probed && std::ranges::none_of(probes.on_access, is_here)) {
    cpu.rip() = next;
    return instruction.execute(cpu);
  }
  ProbeEvent event = event_for(cpu, instruction);
  Verdict verdict = ask(cpu, probes.before, event);
  const auto is_sent_elsewhere = [&] { return cpu.rip() != next - instruction.size(); };
  if (!probes.on_access.empty() && !is_sent_elsewhere() && !is_empty_string(cpu, instruction)) {
    ProbeEvent access = event;
    verdict = std::max(verdict, ask_about_accesses(cpu, instruction, access));
  }
  if (is_sent_elsewhere()) return;
  if (verdict == Verdict::kAllow) {
    // Where a REP string pauses depends on the engine, so a probed one pauses at every iteration.
    if (is_probed && instruction.flow() == Flow::kAnywhere) cpu.end_block();
    const auto interrupt_table = cpu.idtr;
    const std::uint64_t vmcs = cpu.vmcsptr;
    cpu.rip() = next;
    instruction.execute(cpu);
    event.target = cpu.rip();
    if (event.instruction_class == InstructionClass::kInterruptTableLoad) {
      event.target = cpu.idtr.base;
      event.register_number = cpu.idtr.limit;
    }
    const bool loads_vmcs = event.instruction_class == InstructionClass::kVmcsLoad;
    if (loads_vmcs) event.target = cpu.vmcsptr;
    verdict = ask(cpu, probes.with_target, event);
    if (verdict == Verdict::kAllow) return;
    cpu.reg(kRsp) = event.registers[kRsp];
    cpu.idtr = interrupt_table;
    if (loads_vmcs) {
      cpu.set_VMCSPTR(vmcs);
      fail_vmx_instruction(cpu, VMXERR_VMPTRLD_INVALID_PHYSICAL_ADDRESS);
    }
  }
  if (verdict == Verdict::kFault) cpu.exception(BX_GP_EXCEPTION, 0);
  cpu.rip() = next;
}

}  // namespace cpu
