// Changes the word "version" to "MARKER!" in the constant string behind /proc/version.
// Usage: insmod patch_rodata.ko banner=0xADDRESS, with the address of linux_proc_banner.
#include <linux/module.h>
#include <linux/uaccess.h>

#include "writable.h"

static unsigned long banner;
module_param(banner, ulong, 0);

static int __init patch_rodata_init(void) {
  char start[10];
  u64 marker;
  void* word = (char*)banner + 2;

  if (copy_from_kernel_nofault(start, (void*)banner, sizeof(start)) < 0 ||
      memcmp(start, "%s version", sizeof(start)) != 0) {
    return -EINVAL;
  }
  memcpy(&marker, " MARKER!", sizeof(marker));
  local_irq_disable();
  set_writable(word, true);
  *(volatile u64*)word = marker;
  set_writable(word, false);
  local_irq_enable();
  return 0;
}
module_init(patch_rodata_init);

MODULE_DESCRIPTION("sva-emu demo: patches read-only data");
MODULE_LICENSE("GPL");
