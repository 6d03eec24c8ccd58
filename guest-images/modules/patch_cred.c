// Writes the marker 4242 over the user ID of the process that loads it, and prints that ID.
#include <linux/cred.h>
#include <linux/module.h>

static int __init patch_cred_init(void) {
  struct cred* own = (struct cred*)current_cred();

  WRITE_ONCE(own->uid.val, 4242);
  pr_alert("patch_cred: the user ID is %u\n", READ_ONCE(own->uid.val));
  return 0;
}
module_init(patch_cred_init);

MODULE_DESCRIPTION("sva-emu demo: overwrites a process's credentials");
MODULE_LICENSE("GPL");
