// Copies a thread's registers out of a CPU and back, which a protected program has done at every
// system call. No model has AVX-512.
#include <cstring>

#include "cpu-model/core/core.h"
#include "cpu-model/core/cpu.h"
#include "cpu-model/processors.h"

namespace cpu {
namespace {

// Control words are kept as their difference from the initial value.
constexpr std::uint16_t kInitialControl = 0x37f;
constexpr std::uint16_t kInitialTags = 0xffff;
constexpr std::uint32_t kInitialMxcsr = 0x1f80;

constexpr std::size_t kVectors = 16;
constexpr std::size_t kVectorSize = 32;
constexpr std::size_t kStackDepth = 8;
constexpr std::size_t kExtendedSize = 10;

// After the vectors and the x87's stack.
struct Words {
  std::uint64_t instruction, operand;
  std::uint16_t control, status, tags, top, opcode, code_selector, data_selector, unused;
  std::uint32_t mxcsr;
  std::array<std::byte, 12> spare;
};

constexpr std::size_t kStackAt = kVectors * kVectorSize;
constexpr std::size_t kWordsAt = kStackAt + (kStackDepth * kExtendedSize);
static_assert(kWordsAt + sizeof(Words) == sizeof(VectorState));

[[gnu::always_inline]] inline void load_vectors(Cpu& cpu, const VectorState& state) {
  i387_t& x87 = cpu.the_i387;
  for (std::size_t n = 0; n < kVectors; ++n) {
    std::memcpy(static_cast<void*>(&cpu.vmm[n]), &state[n * kVectorSize], kVectorSize);
  }
  for (std::size_t n = 0; n < kStackDepth; ++n) {
    std::memcpy(static_cast<void*>(&x87.st_space[n]), &state[kStackAt + (n * kExtendedSize)],
                kExtendedSize);
  }
  Words all = {};
  std::memcpy(&all, &state[kWordsAt], sizeof all);
  x87.fip = all.instruction;
  x87.fdp = all.operand;
  x87.cwd = all.control ^ kInitialControl;
  x87.swd = all.status;
  x87.twd = all.tags ^ kInitialTags;
  x87.tos = all.top % kStackDepth;
  x87.foo = all.opcode;
  x87.fcs = all.code_selector;
  x87.fds = all.data_selector;
  cpu.mxcsr.mxcsr = all.mxcsr ^ kInitialMxcsr;
}

[[gnu::always_inline]] inline void save_vectors(const Cpu& cpu, VectorState& state) {
  const i387_t& x87 = cpu.the_i387;
  for (std::size_t n = 0; n < kVectors; ++n) {
    std::memcpy(&state[n * kVectorSize], &cpu.vmm[n], kVectorSize);
  }
  for (std::size_t n = 0; n < kStackDepth; ++n) {
    std::memcpy(&state[kStackAt + (n * kExtendedSize)], &x87.st_space[n], kExtendedSize);
  }
  Words all = {};
  all.instruction = x87.fip;
  all.operand = x87.fdp;
  all.control = x87.cwd ^ kInitialControl;
  all.status = x87.swd;
  all.tags = x87.twd ^ kInitialTags;
  all.top = x87.tos;
  all.opcode = x87.foo;
  all.code_selector = x87.fcs;
  all.data_selector = x87.fds;
  all.mxcsr = cpu.mxcsr.mxcsr ^ kInitialMxcsr;
  std::memcpy(&state[kWordsAt], &all, sizeof all);
}

// Whatever crosses between user mode and the kernel has just given the arithmetic flags their
// values, and those are quick to read.
[[gnu::always_inline]] inline std::uint64_t flags_of(Cpu& cpu) {
  if (cpu.oszapc.kind != LazyFlags::kGiven) return cpu.read_eflags();
  return (cpu.eflags & ~EFlagsOSZAPCMask) | (cpu.getB_CF() * EFlagsCFMask) |
         (cpu.getB_PF() * EFlagsPFMask) | (cpu.getB_AF() * EFlagsAFMask) |
         (cpu.getB_ZF() * EFlagsZFMask) | (cpu.getB_SF() * EFlagsSFMask) |
         (cpu.getB_OF() * EFlagsOFMask);
}

std::array<std::uint64_t, 16> general_registers(const Cpu& cpu) {
  static_assert(sizeof cpu.gen_reg[0] == sizeof(std::uint64_t));
  std::array<std::uint64_t, 16> all;
  std::memcpy(all.data(), cpu.gen_reg, sizeof all);
  return all;
}

[[gnu::always_inline]] inline void load_registers(Cpu& cpu, const ThreadRegisters& registers) {
  std::memcpy(cpu.gen_reg, registers.general.data(), sizeof registers.general);
  cpu.prev_rip = cpu.rip() = registers.rip.value() - cpu.get_laddr(BX_SEG_REG_CS, 0);
  cpu.sregs[BX_SEG_REG_FS].cache.u.segment.base = registers.fs_base.value();
  cpu.sregs[BX_SEG_REG_GS].cache.u.segment.base = registers.gs_base.value();
  if (((registers.rflags ^ cpu.eflags) & ~std::uint64_t{EFlagsOSZAPCMask}) != 0) {
    cpu.setEFlags(registers.rflags);
  } else {
    cpu.setEFlagsOSZAPC(registers.rflags);
  }
  cpu.end_block();
}

}  // namespace

Registers Cpu::registers() {
  return {.general = general_registers(*this),
          .rip = Virtual(get_laddr(BX_SEG_REG_CS, prev_rip)),
          .rflags = flags_of(*this),
          .cr0 = cr0.get32(),
          .cr2 = cr2,
          .cr3 = cr3,
          .cr4 = cr4.get32(),
          .efer = efer.get32(),
          .fs_base = Virtual(sregs[BX_SEG_REG_FS].cache.u.segment.base),
          .gs_base = Virtual(sregs[BX_SEG_REG_GS].cache.u.segment.base),
          .kernel_gs_base = Virtual(msr.kernelgsbase),
          .system_call_entry = Virtual(msr.lstar),
          .privilege_level = get_cpl(),
          .in_vmx_guest = in_vmx_guest,
          .interrupt_table = Virtual(idtr.base),
          .in_64_bit_code = long64_mode()};
}

Registers Processors::registers(CpuIndex cpu) const {
  return core_->cpus()[cpu]->registers();
}

void Processors::set_registers(const ThreadRegisters& registers) {
  load_registers(core_->running(), registers);
}

VectorState Processors::vector_state() const {
  VectorState state;
  save_vectors(core_->running(), state);
  return state;
}

void Processors::save_thread(ThreadRegisters& registers, VectorState& vectors) {
  static constexpr VectorState kInitial = {};
  Cpu& cpu = core_->running();
  registers.general = general_registers(cpu);
  registers.rip = Virtual(cpu.get_laddr(BX_SEG_REG_CS, cpu.prev_rip));
  registers.rflags = flags_of(cpu);
  registers.fs_base = Virtual(cpu.sregs[BX_SEG_REG_FS].cache.u.segment.base);
  registers.gs_base = Virtual(cpu.sregs[BX_SEG_REG_GS].cache.u.segment.base);
  save_vectors(cpu, vectors);
  load_vectors(cpu, kInitial);
}

void Processors::load_thread(const ThreadRegisters& registers, const VectorState& vectors) {
  Cpu& cpu = core_->running();
  load_vectors(cpu, vectors);
  load_registers(cpu, registers);
}

}  // namespace cpu
