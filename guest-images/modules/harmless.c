// An honest module, to load and unload.
#include <linux/module.h>

static void __exit harmless_exit(void) {
  pr_info("harmless: unloaded\n");
}
module_exit(harmless_exit);

static int __init harmless_init(void) {
  pr_info("harmless: loaded\n");
  return 0;
}
module_init(harmless_init);

MODULE_DESCRIPTION("sva-emu demo: does nothing wrong");
MODULE_LICENSE("GPL");
