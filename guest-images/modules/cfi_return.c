// Adds to a return address on the stack, so that the caller's next instruction is skipped.
#include "cfi_stimulus.h"

#define XOR_SIZE 2

int caller(unsigned long skipped);
ASM_FUNCTION(caller, "call callee\nxor %eax, %eax");

static __used noinline int callee(unsigned long skipped) {
  volatile unsigned long* frame = __builtin_frame_address(0);

  frame[1] += skipped;
  return 4242;
}

static int __init cfi_return_init(void) {
  REPORT(caller(0));
  REPORT(caller(XOR_SIZE));
  return 0;
}
module_init(cfi_return_init);

MODULE_DESCRIPTION("sva-emu demo: overwrites a return address");
MODULE_LICENSE("GPL");
