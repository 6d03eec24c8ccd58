#include "cpu-model/core/dispatcher.h"

#include <algorithm>
#include <csetjmp>

#include "cpu-model/core/core.h"
#include "cpu-model/core/crossings.h"
#include "cpu-model/core/fetch.h"
#include "cpu-model/jit/jit.h"

namespace cpu {
namespace {

// Says whether the whole block ran.
[[gnu::always_inline]] inline bool interpret(Cpu& cpu, const Block& block) {
  const Instruction* next = block.instructions.data();
  const Instruction* const end = next + block.instructions.size();
  const Instruction* const last =
      next + std::min<std::uint64_t>(block.instructions.size(), cpu.deadline - cpu.icount);
  for (const Block* neighbour : block.neighbours) prefetch(neighbour);
  do {
    step(cpu, *next++);
  } while (next != last && cpu.async_event == 0);
  return next == end;
}

// Bochs's event handling has side effects, so it happens exactly once before each step that has an
// event pending. While one stays pending, blocks end after a single instruction.
bool take_events(Cpu& cpu) {
  if (!cpu.awake()) return false;
  show_suspension(cpu);
  const bool fell_asleep = cpu.handleAsyncEvent();
  settle_privilege(cpu);
  if (fell_asleep) {
    ++cpu.icount;  // an INIT put it to sleep; nothing may change without a step
    return false;
  }
  cpu.prev_rip = cpu.rip();
  cpu.has_event();
  return true;
}

[[gnu::always_inline]] inline void interpret_and_note_target(Cpu& cpu, Block& block) {
  const Virtual start(cpu.rip());
  if (interpret(cpu, block) && block.ends_indirectly) {
    block.targets.note(static_cast<std::int64_t>(Virtual(cpu.rip()) - start));
  }
}

// Interprets `first` and the blocks after it, up to an event, the deadline or compiled code.
[[gnu::always_inline]] inline void interpret_from(Cpu& cpu, Block& first, const CodeCache& code,
                                                  Jit* jit) {
  Block* block = &first;
  do {
    if (++block->runs >= block->compile_at && jit != nullptr) jit->consider(cpu, *block);
    const Virtual start(cpu.rip());
    interpret_and_note_target(cpu, *block);
    if (cpu.async_event != 0 || cpu.icount >= cpu.deadline) return;
    block = &fetch_after(cpu, code, *block, start);
    // Whatever the fetch raised waits until its instruction has run.
  } while (!block->compiled || cpu.async_event != 0);
}

[[gnu::noinline]] void run_blocks(Cpu& cpu, Jit* jit) {
  const CodeCache& code = cpu.core.code();
  // After a side exit, so that the instruction that compiled code gave up on makes progress.
  bool must_interpret = false;
  while (cpu.icount < cpu.deadline) {
    if (cpu.has_event() && !take_events(cpu)) return;
    Block& block = fetch(cpu, code);
    if (must_interpret) {
      must_interpret = false;
      interpret(cpu, block);
    } else if (jit != nullptr && block.compiled && cpu.async_event == 0 &&
               cpu.fast_view != &FastTlb::blank()) {
      must_interpret = jit->run(cpu, block) == Resume::kInterpreting;
    } else {
      interpret_from(cpu, block, code, jit);
    }
    settle_privilege(cpu);
  }
}

// Bochs jumps back once it has delivered a fault or a VM exit, which counts as a step.
void finish_faulted_step(Cpu& cpu) {
  ++cpu.icount;
  cpu.speculative_rsp = false;
  cpu.exceptions_raised = 0;
  settle_privilege(cpu);
}

}  // namespace

void dispatch(Cpu& cpu, Jit* jit) {
  if (setjmp(BX_CPU_C::jmp_buf_env) != 0) finish_faulted_step(cpu);  // NOLINT(cert-err52-cpp)
  cpu.prev_rip = cpu.rip();
  run_blocks(cpu, jit);
}

void dispatch_traced(Cpu& cpu, std::vector<Visit>& trace) {
  if (setjmp(BX_CPU_C::jmp_buf_env) != 0) finish_faulted_step(cpu);  // NOLINT(cert-err52-cpp)
  cpu.prev_rip = cpu.rip();
  while (cpu.icount < cpu.deadline && (!cpu.has_event() || take_events(cpu))) {
    Block& block = fetch(cpu, cpu.core.code());
    trace.push_back({&block, Virtual(cpu.rip())});
    interpret_and_note_target(cpu, block);
    settle_privilege(cpu);
  }
}

void dispatch_observed(Cpu& cpu, StepObserver& observer) {
  cpu.deadline = cpu.icount + 1;
  if (setjmp(BX_CPU_C::jmp_buf_env) != 0) finish_faulted_step(cpu);  // NOLINT(cert-err52-cpp)
  cpu.prev_rip = cpu.rip();
  if (cpu.icount >= cpu.deadline || (cpu.has_event() && !take_events(cpu))) return;
  observer.before_instruction();
  cpu.has_event();  // the observer may have asked to end the block
  interpret(cpu, fetch(cpu, cpu.core.code()));
  settle_privilege(cpu);
}

void dispatch_nested(Cpu& cpu) {
  const __jmp_buf_tag outer = BX_CPU_C::jmp_buf_env[0];
  dispatch(cpu, nullptr);
  BX_CPU_C::jmp_buf_env[0] = outer;
}

}  // namespace cpu
