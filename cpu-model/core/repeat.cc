// REP prefixes, under Bochs's names. Each iteration is one step, and the instruction stops between
// two of them exactly at the deadline, however it was run.
#include <algorithm>
#include <cstring>
#include <optional>

#include "cpu-model/cache.h"
#include "cpu-model/core/core.h"
#include "cpu-model/core/cpu.h"
#include "cpu-model/core/instruction.h"
#include "cpu-model/core/mmu.h"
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

// Shows the iterations after the first to the probes of loads and stores.
class Elements {
 public:
  Elements(Cpu& cpu, const Instruction& string) : cpu_(cpu), string_(string), next_(cpu.rip()) {
    cpu.rip() = cpu.prev_rip;
    event_ = event_for(cpu, string);
    cpu.rip() = next_;
  }

  // False if the instruction ends here.
  bool allow_next() {
    for (const unsigned number : {kRax, kRcx, kRsi, kRdi}) {
      event_.registers[number] = cpu_.reg(number);
    }
    cpu_.rip() = event_.address;
    const Verdict verdict = ask_about_accesses(cpu_, string_, event_);
    if (cpu_.rip() != event_.address) return false;
    if (verdict == Verdict::kFault) cpu_.exception(BX_GP_EXCEPTION, 0);
    cpu_.rip() = next_;
    return verdict == Verdict::kAllow;
  }

  // Of `count` iterations in bulk, of which the first has been allowed: how many may run.
  std::uint64_t allow_bulk(Bulk bulk, std::uint64_t count) {
    const MatchingProbes& probes = *string_.probes;
    const unsigned source_step = bulk.copies ? bulk.size : 0;
    event_.target = address_of(cpu_, &string_.decoded, probes.operands[0]) + bulk.size;
    event_.register_number = bulk.size;
    event_.instruction_class = class_of(probes.operands[0]);
    event_.registers[kRcx] = cpu_.reg(kRcx) - 1;
    event_.registers[kRsi] = cpu_.reg(kRsi) + source_step;
    event_.registers[kRdi] = cpu_.reg(kRdi) + bulk.size;
    return 1 + probes.string_loop(probes.on_access[0].state, &event_, count - 1, source_step);
  }

 private:
  Cpu& cpu_;
  const Instruction& string_;
  std::uint64_t next_;
  ProbeEvent event_ = {};
};

template <typename T>
void fill(std::byte* to, std::uint64_t count, T value) {
  for (std::uint64_t n = 0; n < count; ++n) std::memcpy(to + (n * sizeof(T)), &value, sizeof(T));
}

// The host memory behind these bytes of one page, if nothing needs to see the access. Beyond the
// fast path that takes the translation which the iteration before has just made.
std::byte* reach(Cpu& cpu, Access access, Virtual address, std::uint64_t size, bool after_slow) {
  const FastView& view = *cpu.fast_view;
  if (view.allows(access, address, 1)) return view.host(access, address);
  constexpr std::uint64_t kWidestElement = 8;
  if (!after_slow || address.page_offset() < kWidestElement || &view == &FastTlb::blank()) {
    return nullptr;
  }
  const std::optional<Physical> physical = cpu.mmu().recently_translated(address);
  if (!physical || cpu.is_apic_page(physical->page()) ||
      (access == Access::kWrite && cpu.core.code().holds_code(physical->page()))) {
    return nullptr;
  }
  return cpu.core.bus().lend({Requester::Kind::kInstruction, cpu.index(), address}, *physical, size,
                             access);
}

// Does up to `most` iterations at once, if they need nothing but copying. Gives how many.
std::uint64_t run_in_bulk(Cpu& cpu, const bxInstruction_c& instruction, Bulk bulk,
                          std::uint64_t most, bool after_slow, std::optional<Elements>& probed) {
  const Virtual to(cpu.reg(kRdi));
  const Virtual from =
      bulk.copies ? Virtual(cpu.get_laddr64(instruction.seg(), cpu.reg(kRsi))) : to;
  std::uint64_t count =
      std::min(most, (kPageSize - std::max(to.page_offset(), from.page_offset())) / bulk.size);
  if (cpu.get_DF() != 0 || count == 0) return 0;
  const std::byte* source =
      bulk.copies ? reach(cpu, Access::kRead, from, count * bulk.size, after_slow) : nullptr;
  if (bulk.copies && source == nullptr) return 0;
  std::byte* target = reach(cpu, Access::kWrite, to, count * bulk.size, after_slow);
  if (target == nullptr) return 0;
  // A copy that runs into its own output repeats a pattern, so stop short of that.
  if (bulk.copies) count = std::min(count, static_cast<std::uint64_t>(target - source) / bulk.size);
  if (probed && count > 1) count = probed->allow_bulk(bulk, count);
  if (bulk.copies) {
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
  if (Cache* cache = cpu.core.cache()) cache->use_string(source, target, count, bulk.size);
  cpu.reg(kRdi) += count * bulk.size;
  return count;
}

template <typename Finished>
void repeat_until(Cpu& cpu, bxInstruction_c& instruction, BxRepIterationPtr_tR iteration,
                  Finished finished) {
  const std::uint64_t mask = instruction.asize_mask();
  // A 16-bit count leaves the rest of RCX alone; a 32-bit one clears it.
  const std::uint64_t kept = mask == 0xffff ? ~mask : 0;
  const Instruction& whole = Instruction::around(instruction);
  std::optional<Elements> probed;
  if (whole.probes != nullptr && !whole.probes->on_access.empty()) probed.emplace(cpu, whole);
  const Bulk bulk =
      probed && whole.probes->string_loop == nullptr ? Bulk() : bulk_form(instruction);
  std::uint64_t left = cpu.reg(kRcx) & mask;
  bool after_slow = false;
  while (left != 0) {
    std::uint64_t done = 0;
    if (bulk.size != 0 && cpu.async_event == 0) {
      done = run_in_bulk(cpu, instruction, bulk, std::min(left, cpu.deadline - cpu.icount),
                         after_slow, probed);
    }
    after_slow = done == 0;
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
    if (probed && !probed->allow_next()) return;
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
