// Moves a function pointer past the function's check, and makes a tail call through it.
#include "cfi_stimulus.h"

int guarded(int allowed);
ASM_FUNCTION(guarded, CHECK_THEN_ANSWER);

static int (*volatile handler)(int) = guarded;

static noinline int dispatch(void) {
  return handler(0);
}

static int __init cfi_jump_init(void) {
  REPORT(dispatch());
  handler = (void*)handler + PAST_THE_CHECK;
  REPORT(dispatch());
  return 0;
}
module_init(cfi_jump_init);

MODULE_DESCRIPTION("sva-emu demo: jumps into the middle of another function");
MODULE_LICENSE("GPL");
