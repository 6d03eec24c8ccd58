// Makes the page of getppid()'s handler writable, and rewrites the handler to return 4242.
#include "marker.h"
#include "writable.h"

static int __init patch_syscall_init(void) {
  void* handler = find_getppid();

  if (!handler) {
    return -ENOENT;
  }
  local_irq_disable();
  set_writable(handler, true);
  make_it_return(handler, 4242);
  set_writable(handler, false);
  local_irq_enable();
  return 0;
}
module_init(patch_syscall_init);

MODULE_DESCRIPTION("sva-emu demo: patches a system call");
MODULE_LICENSE("GPL");
