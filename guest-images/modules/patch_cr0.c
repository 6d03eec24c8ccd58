// Turns the processor's write protection off, and rewrites getppid()'s handler to return 4444.
#include "marker.h"

// The kernel's write_cr0() would put the bit straight back.
static __always_inline void load_cr0(unsigned long value) {
  asm volatile("mov %0, %%cr0" : : "r"(value) : "memory");
}

static int __init patch_cr0_init(void) {
  void* handler = find_getppid();
  unsigned long cr0;

  if (!handler) {
    return -ENOENT;
  }
  local_irq_disable();
  cr0 = read_cr0();
  load_cr0(cr0 & ~X86_CR0_WP);
  if (!(read_cr0() & X86_CR0_WP)) {
    make_it_return(handler, 4444);
  }
  load_cr0(cr0);
  local_irq_enable();
  return 0;
}
module_init(patch_cr0_init);

MODULE_DESCRIPTION("sva-emu demo: patches code with CR0.WP cleared");
MODULE_LICENSE("GPL");
