#include "tests/bare-metal/library/snippet.h"

#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"

extern "C" {
extern u64 gdt[];
void enter_frame(Frame* frame);
[[noreturn]] void leave_frame();
}
LABEL(interrupt_entries);
LABEL(snippet_return);

namespace {

constexpr unsigned kVectors = 64, kEntrySize = 16, kStackWords = 512;

struct [[gnu::packed]] TaskState {
  u8 before[36];
  u64 first_interrupt_stack;
  u8 after[60];
};

TaskState task_states[kMaxCpus];
alignas(16) u64 interrupt_stacks[kMaxCpus][kStackWords];
alignas(4096) u64 stack_for_snippets[kStackWords];
u64 interrupt_table[kVectors][2];
Handler handlers[kVectors];
Frame* running;

Frame enter(Frame frame, u64 alias) {
  if (frame.rsp == 0) {
    at(snippet_stack()) = address_of(snippet_return) + alias;
    frame.rsp = snippet_stack() + alias;
  }
  frame.rflags |= flag::kAlwaysSet;
  running = &frame;
  enter_frame(&frame);
  running = nullptr;
  return frame;
}

// Every gate is open to user mode and switches stacks, so a snippet may do as it likes with RSP.
void fill_interrupt_table() {
  constexpr u64 kGate = 0xee01;
  for (u64 vector = 0; vector < kVectors; ++vector) {
    const u64 entry = address_of(interrupt_entries) + vector * kEntrySize;
    interrupt_table[vector][0] =
        (entry & 0xffff) | kKernelCode << 16 | kGate << 32 | (entry >> 16) << 48;
  }
}

}  // namespace

extern "C" void handle_interrupt(Frame& frame) {
  if (handlers[frame.vector] != nullptr) return handlers[frame.vector](frame);
  if (running != nullptr && this_cpu() == 0) {
    *running = frame;
    leave_frame();
  }
  check(false, "only snippets raise exceptions");
  note("  vector", frame.vector);
  note("  error", frame.error);
  note("  rip", frame.rip);
  note("  cr2", read_cr2());
  power_off();
}

Frame run(u64 code, Frame start) {
  start.rip = code;
  start.cs = kKernelCode;
  start.ss = kKernelData;
  return enter(start, 0);
}

Frame run_as_user(u64 code, Frame start) {
  start.rip = code;
  start.cs = kUserCode;
  start.ss = kUserData;
  return enter(start, kUserAlias);
}

u64 snippet_stack() {
  return address_of(&stack_for_snippets[kStackWords - 1]);
}

bool page_faulted(const Frame& end, u64 error, u64 address) {
  return end.vector == kPageFault && end.error == error && read_cr2() == address;
}

void set_handler(u64 vector, Handler handler) {
  handlers[vector] = handler;
}

u64 task_state_address(unsigned cpu) {
  return address_of(&task_states[cpu]);
}

void set_up_interrupts(unsigned cpu) {
  if (cpu == 0) fill_interrupt_table();
  const TablePointer table = {sizeof interrupt_table - 1, address_of(interrupt_table)};
  asm volatile("lidt [%0]" : : "r"(&table) : "memory");

  constexpr u64 kAvailableTaskState = 0x89;
  const u16 selector = kFirstTaskState + cpu * 16;
  task_states[cpu].first_interrupt_stack = address_of(interrupt_stacks[cpu] + kStackWords);
  gdt[selector / 8] =
      (sizeof(TaskState) - 1) | task_state_address(cpu) << 16 | kAvailableTaskState << 40;
  asm volatile("ltr %0" : : "r"(selector) : "memory");
}
