// Snippets are the code under test: a few lines of assembly, run from chosen registers until they
// return or raise an exception. The harness requires that the JIT compile some of them.
#pragma once

#include "tests/bare-metal/library/x86.h"

// Loops of this many rounds become hot well before they end.
inline constexpr u64 kHot = 300;

#define LABEL(name) extern "C" [[gnu::visibility("hidden")]] const u8 name[]

// Defines `name`, `name_end`, and any labels in the text, which LABEL makes visible. Number local
// labels from 2, since Intel syntax reads `1b` as a binary number.
#define SNIPPET(name, text)                                                      \
  LABEL(name);                                                                   \
  LABEL(name##_end);                                                             \
  asm(".pushsection .snippets, \"ax\"\n.balign 64\n" #name ":\n" text "\n" #name \
      "_end:\n.popsection")

struct Frame {
  u64 rax = 0, rcx = 0, rdx = 0, rbx = 0, rbp = 0, rsi = 0, rdi = 0;
  u64 r8 = 0, r9 = 0, r10 = 0, r11 = 0, r12 = 0, r13 = 0, r14 = 0, r15 = 0;
  u64 vector = 0, error = 0, rip = 0, cs = 0, rflags = 0, rsp = 0, ss = 0;
};

// The vector of a snippet that returned.
inline constexpr u64 kReturned = 0x3f;

// Gives the state at the first exception that has no handler. Unless `start` names a stack, the
// snippet gets one that holds a return address. CPU 0 only.
Frame run(u64 code, Frame start = {});
Frame run_as_user(u64 code, Frame start = {});
inline Frame run(const u8* code, const Frame& start = {}) {
  return run(address_of(code), start);
}
// RSP as a snippet in kernel mode finds it.
u64 snippet_stack();

// Whether the snippet ended in a page fault with this error code and address.
bool page_faulted(const Frame& end, u64 error, u64 address);

// A handler resumes the frame as it leaves it. Null removes one. Vectors go up to 63.
using Handler = void (*)(Frame&);
void set_handler(u64 vector, Handler handler);

// Gives this CPU its task-state segment and the interrupt table.
void set_up_interrupts(unsigned cpu);
u64 task_state_address(unsigned cpu);

inline constexpr u16 kKernelCode = 0x08, kKernelData = 0x10, kUserData = 0x1b, kUserCode = 0x23,
                     kFirstTaskState = 0x30;
