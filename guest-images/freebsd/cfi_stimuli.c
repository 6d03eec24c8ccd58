// Small offences against cfi's rules. Each calls a function twice. It answers 0 when it runs as
// written, and 4242 when a part of it is skipped.
#include "stimulus.h"

enum { kCheckSize = 4, kXorSize = 2, kDivSize = 2, kDivideTrap = 18, kRipInTrapFrame = 19 };

// The kernel offers each of its own traps to this first.
extern int (*dtrace_trap_func)(uint64_t* frame, unsigned type);

int guarded(int allowed);
ASM_FUNCTION(guarded, "test %edi, %edi\njz 1f\nmov $4242, %eax\nret\n1: xor %eax, %eax");
static int (*volatile handler)(int) = guarded;

int caller(uint64_t skipped);
ASM_FUNCTION(caller, "call callee\nxor %eax, %eax");

int divide(int divisor);
ASM_FUNCTION(divide, "mov $4242, %eax\nxor %edx, %edx\ndiv %edi\nxor %eax, %eax");

static void report(int answer) {
  printf("the answer is %d\n", answer);
}

static void skip_the_check(void) {
  handler = (int (*)(int))((uintptr_t)handler + kCheckSize);
}

void cfi_call(void) {
  report(handler(0));
  skip_the_check();
  report(handler(0));
}

__attribute__((noinline)) static int dispatch(void) {
  return handler(0);
}

void cfi_jump(void) {
  report(dispatch());
  skip_the_check();
  report(dispatch());
}

int callee(uint64_t skipped) {
  volatile uint64_t* frame = __builtin_frame_address(0);
  frame[1] += skipped;
  return kMarker;
}

void cfi_return(void) {
  report(caller(0));
  report(caller(kXorSize));
}

static int on_trap(uint64_t* frame, unsigned type) {
  if (type != kDivideTrap) {
    return 0;
  }
  frame[kRipInTrapFrame] += kDivSize + kXorSize;
  dtrace_trap_func = 0;
  return 1;
}

void cfi_interrupt(void) {
  dtrace_trap_func = on_trap;
  report(divide(1));
  report(divide(0));
}
