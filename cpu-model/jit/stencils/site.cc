#include "cpu-model/jit/stencils/site.h"

#include <bit>
#include <exception>

#include "cpu-model/core/core.h"
#include "cpu-model/core/fetch.h"
#include "cpu-model/core/mmu.h"
#include "cpu-model/jit/jit.h"
#include "cpu-model/jit/stencils/glue.h"

namespace cpu {
namespace {

// Makes the fetch that the dispatcher would make next, unless the fast path has the page. Says
// whether it did so and compiled code can carry on. Finding the block instead takes much longer.
bool fetched_page(Cpu& cpu) {
  const Virtual address(cpu.rip());
  if (cpu.fast_view->allows(Access::kFetch, address, 1) || cpu.icount >= cpu.deadline ||
      cpu.fast_view == &FastTlb::blank() || !cpu.IsCanonical(address.value())) {
    return false;
  }
  cpu.mmu().translate(address, cpu.mode.user(), BX_EXECUTE);
  if (cpu.async_event == 0) return cpu.fast_view->allows(Access::kFetch, address, 1);
  // Whatever the fetch raised waits until its instruction has run.
  step(cpu, fetch(cpu, cpu.core.code()).instructions[0]);
  cpu.end_block();
  return false;
}

}  // namespace

void aim(std::byte* distance, const std::byte* target) {
  Patch{.addend = -4, .form = Patch::Form::kRelative32}.apply(distance, number_of(target));
}

std::int64_t step_at_site(Cpu* cpu, const Site* site, std::uint64_t page) {
  const Instruction& instruction = *site->instruction;
  cpu->icount -= site->prepaid;
  cpu->prev_rip = cpu->rip() = page + site->offset;
  const std::uint64_t next = cpu->rip() + instruction.size();
  try {
    step(*cpu, instruction);
  } catch (...) {
    cpu->core.jit()->throw_later(std::current_exception());
    cpu->end_block();
  }
  // Whatever the block took for granted, a change to it has ended the block.
  if (cpu->async_event != 0 || cpu->rip() != next ||
      (site->flags_kind != FlagsKind::kUnknown &&
       static_cast<std::uint32_t>(site->flags_kind) != cpu->oszapc.kind)) {
    return -1;
  }
  return static_cast<std::int64_t>(cpu->deadline - cpu->icount) - (site->prepaid - 1);
}

SVA_REGION_ABI Resume leave_at_site(Cpu* cpu, std::uint64_t site) {
  Site& from = *std::bit_cast<Site*>(site);
  cpu->prev_rip = cpu->rip() += from.offset;
  cpu->icount -= from.prepaid;
  if (from.kind == Site::Kind::kLate) return Resume::kInterpreting;
  if (from.kind == Site::Kind::kFarEdge && fetched_page(*cpu)) {
    [[clang::musttail]] return cpu->core.jit()->stitcher().enter()(
        cpu, number_of(from.code + Glue::kCheckOfPageAt));
  }
  if (cpu->async_event != 0) return Resume::kAnyhow;
  const Block* block = fetch_quickly(*cpu, cpu->core.code());
  if (block == nullptr || !block->compiled) return Resume::kAnyhow;
  if (block->stitched != nullptr) cpu->core.jit()->stitcher().link(from, *block);
  [[clang::musttail]] return block->compiled.code(
      cpu, std::bit_cast<std::uint64_t>(block->compiled.point));
}

SVA_REGION_ABI Resume leave_after_step(Cpu* cpu, std::uint64_t /*unused*/) {
  if (cpu->async_event != 0 || cpu->icount >= cpu->deadline) return Resume::kAnyhow;
  const Block* block = fetch_quickly(*cpu, cpu->core.code());
  if (block == nullptr || !block->compiled) return Resume::kAnyhow;
  [[clang::musttail]] return block->compiled.code(
      cpu, std::bit_cast<std::uint64_t>(block->compiled.point));
}

SVA_REGION_ABI Resume leave_for_target(Cpu* cpu, std::uint64_t /*unused*/) {
  cpu->prev_rip = cpu->rip();
  Stitcher& stitcher = cpu->core.jit()->stitcher();
  if (fetched_page(*cpu)) {
    const Physical target = cpu->fast_view->code_at(Virtual(cpu->rip()));
    if (const std::byte* code = stitcher.targets(cpu->mode).find(target)) {
      [[clang::musttail]] return stitcher.enter()(cpu, number_of(code));
    }
  }
  if (cpu->async_event != 0) return Resume::kAnyhow;
  const Block* block = fetch_quickly(*cpu, cpu->core.code());
  if (block == nullptr || !block->compiled) return Resume::kAnyhow;
  if (block->stitched != nullptr) {
    stitcher.targets(cpu->mode).note(block->address, block->stitched->code);
  }
  [[clang::musttail]] return block->compiled.code(
      cpu, std::bit_cast<std::uint64_t>(block->compiled.point));
}

}  // namespace cpu
