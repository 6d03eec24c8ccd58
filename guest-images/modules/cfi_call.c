// Moves a function pointer past the function's check, and calls through it.
#include "cfi_stimulus.h"

int guarded(int allowed);
ASM_FUNCTION(guarded, CHECK_THEN_ANSWER);

static int (*volatile handler)(int) = guarded;

static int __init cfi_call_init(void) {
  REPORT(handler(0));
  handler = (void*)handler + PAST_THE_CHECK;
  REPORT(handler(0));
  return 0;
}
module_init(cfi_call_init);

MODULE_DESCRIPTION("sva-emu demo: calls into the middle of a function");
MODULE_LICENSE("GPL");
