// REP prefixes, under Bochs's names. Each iteration is one step, and the instruction stops between
// two of them exactly at the deadline, however it was run.
#include <algorithm>
#include <cstring>

#include "cpu-model/core/cpu.h"
#include "cpu-model/processors.h"
#include "cpu/decoder/ia_opcodes.h"

namespace cpu {
namespace {

struct Bulk {
  unsigned size = 0;  // of an element; 0 if the instruction has no bulk form
  bool copies = false;
};

Bulk bulk_form(const bxInstruction_c& instruction) {
  switch (instruction.as64L() != 0 ? instruction.getIaOpcode() : BX_IA_ERROR) {
      // clang-format off
    case BX_IA_REP_MOVSB_YbXb: return {1, true};
    case BX_IA_REP_MOVSW_YwXw: return {2, true};
    case BX_IA_REP_MOVSD_YdXd: return {4, true};
    case BX_IA_REP_MOVSQ_YqXq: return {8, true};
    case BX_IA_REP_STOSB_YbAL: return {1, false};
    case BX_IA_REP_STOSW_YwAX: return {2, false};
    case BX_IA_REP_STOSD_YdEAX: return {4, false};
    case BX_IA_REP_STOSQ_YqRAX: return {8, false};
    default: return {};
      // clang-format on
  }
}

template <typename T>
void fill(std::byte* to, std::uint64_t count, T value) {
  for (std::uint64_t n = 0; n < count; ++n) std::memcpy(to + (n * sizeof(T)), &value, sizeof(T));
}

// Does up to `most` iterations at once, if they would all take the fast path. Gives how many.
std::uint64_t run_in_bulk(Cpu& cpu, const bxInstruction_c& instruction, Bulk bulk,
                          std::uint64_t most) {
  const FastView& view = *cpu.fast_view;
  const Virtual to(cpu.reg(kRdi));
  if (cpu.get_DF() != 0 || !view.allows(Access::kWrite, to, bulk.size)) return 0;
  std::uint64_t count = std::min(most, (kPageSize - to.page_offset()) / bulk.size);
  std::byte* target = view.host(Access::kWrite, to);
  if (bulk.copies) {
    const Virtual from(cpu.get_laddr64(instruction.seg(), cpu.reg(kRsi)));
    if (!view.allows(Access::kRead, from, bulk.size)) return 0;
    const std::byte* source = view.host(Access::kRead, from);
    // A copy that runs into its own output repeats a pattern, so stop short of that.
    const auto ahead = static_cast<std::uint64_t>(target - source);
    count = std::min({count, (kPageSize - from.page_offset()) / bulk.size, ahead / bulk.size});
    std::memmove(target, source, count * bulk.size);
    cpu.reg(kRsi) += count * bulk.size;
  } else {
    switch (bulk.size) {
        // clang-format off
      case 1: fill<std::uint8_t>(target, count, cpu.reg(kRax)); break;
      case 2: fill<std::uint16_t>(target, count, cpu.reg(kRax)); break;
      case 4: fill<std::uint32_t>(target, count, cpu.reg(kRax)); break;
      default: fill<std::uint64_t>(target, count, cpu.reg(kRax)); break;
        // clang-format on
    }
  }
  cpu.reg(kRdi) += count * bulk.size;
  return count;
}

template <typename Finished>
void repeat_until(Cpu& cpu, bxInstruction_c& instruction, BxRepIterationPtr_tR iteration,
                  Finished finished) {
  const std::uint64_t mask = instruction.asize_mask();
  // A 16-bit count leaves the rest of RCX alone; a 32-bit one clears it.
  const std::uint64_t kept = mask == 0xffff ? ~mask : 0;
  const Bulk bulk = bulk_form(instruction);
  std::uint64_t left = cpu.reg(kRcx) & mask;
  while (left != 0) {
    std::uint64_t done = 0;
    if (bulk.size != 0 && cpu.async_event == 0) {
      done = run_in_bulk(cpu, instruction, bulk, std::min(left, cpu.deadline - cpu.icount));
    }
    if (done == 0) {
      (cpu.*iteration)(&instruction);
      done = 1;
    }
    left -= done;
    cpu.reg(kRcx) = (cpu.reg(kRcx) & kept) | left;
    // The caller counts the last iteration, as it does for any instruction.
    cpu.icount += done - 1;
    if (left == 0 || finished()) return;
    if (cpu.async_event != 0 || cpu.icount + 1 >= cpu.deadline) {
      cpu.assert_RF();
      cpu.rip() = cpu.prev_rip;
      return;
    }
    ++cpu.icount;
  }
}

}  // namespace
}  // namespace cpu

void BX_CPU_C::repeat(bxInstruction_c* i, BxRepIterationPtr_tR execute) {
  if (i->repUsedL() == 0) {
    (this->*execute)(i);
  } else {
    cpu::repeat_until(cpu::Cpu::of(this), *i, execute, [] { return false; });
  }
}

void BX_CPU_C::repeat_ZF(bxInstruction_c* i, BxRepIterationPtr_tR execute) {
  constexpr unsigned kWhileEqual = 3;
  const bool while_equal = i->lockRepUsedValue() == kWhileEqual;
  if (i->repUsedL() == 0) {
    (this->*execute)(i);
  } else {
    cpu::repeat_until(cpu::Cpu::of(this), *i, execute,
                      [&] { return (get_ZF() != 0) != while_equal; });
  }
}
