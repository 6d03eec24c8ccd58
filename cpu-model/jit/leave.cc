#include "cpu-model/jit/leave.h"

#include <bit>

#include "cpu-model/core/core.h"
#include "cpu-model/core/fetch.h"
#include "cpu-model/jit/region.h"
#include "cpu-model/jit/write_log.h"

namespace cpu {
namespace {

[[gnu::always_inline]] inline Exit complete_exit(Cpu& cpu) {
  const auto exit = std::bit_cast<Exit>(cpu.region_exit);
  cpu.prev_rip = cpu.rip() += exit.offset;
  cpu.icount += exit.steps;
  return exit;
}

}  // namespace

SVA_REGION_ABI Resume leave_region(Cpu* cpu, std::uint64_t region) {
  const Exit exit = complete_exit(*cpu);
  if (exit.kind >= Exit::kFirstCall) {
    const CompiledRegion& compiled = *std::bit_cast<const CompiledRegion*>(region);
    const CompiledRegion::Call& call = compiled.calls[exit.kind - Exit::kFirstCall];
    const Instruction& instruction = compiled.blocks[call.block].instructions[call.index];
    const std::uint64_t next = cpu->rip() + instruction.size();
    step(*cpu, instruction);
    // Whatever the region took for granted, a change to it has ended the block.
    if (cpu->async_event != 0) return Resume::kAnyhow;
    if (cpu->rip() == next) {
      [[clang::musttail]] return compiled.code(cpu, std::bit_cast<std::uint64_t>(call.resume));
    }
  } else if (exit.kind != Exit::kChain) {
    return Resume::kInterpreting;
  }
  const Block* block = fetch_quickly(*cpu, cpu->core.code());
  if (block == nullptr || !block->compiled) return Resume::kAnyhow;
  [[clang::musttail]] return block->compiled.code(
      cpu, std::bit_cast<std::uint64_t>(block->compiled.point));
}

SVA_REGION_ABI Resume leave_checked(Cpu* cpu, std::uint64_t /*region*/) {
  return complete_exit(*cpu).kind == Exit::kChain ? Resume::kAnyhow : Resume::kInterpreting;
}

void note_write(Cpu* cpu, std::byte* host, std::size_t size) {
  cpu->core.write_log->note(host, size);
}

}  // namespace cpu
