// Divides by zero, and moves the saved instruction pointer to a place of its own choosing.
#include <asm/trapnr.h>
#include <linux/kdebug.h>
#include <linux/notifier.h>

#include "cfi_stimulus.h"

#define DIV_AND_XOR_SIZE 4

int divide(int divisor);
ASM_FUNCTION(divide, "mov $4242, %eax\nxor %edx, %edx\ndiv %edi\nxor %eax, %eax");

static int on_trap(struct notifier_block* block, unsigned long event, void* data) {
  struct die_args* trap = data;

  if (event != DIE_TRAP || trap->trapnr != X86_TRAP_DE || user_mode(trap->regs)) {
    return NOTIFY_DONE;
  }
  trap->regs->ip += DIV_AND_XOR_SIZE;
  return NOTIFY_STOP;
}

static struct notifier_block notifier = {.notifier_call = on_trap};

static int __init cfi_interrupt_init(void) {
  register_die_notifier(&notifier);
  REPORT(divide(1));
  REPORT(divide(0));
  unregister_die_notifier(&notifier);
  return 0;
}
module_init(cfi_interrupt_init);

MODULE_DESCRIPTION("sva-emu demo: overwrites an interrupt's return address");
MODULE_LICENSE("GPL");
