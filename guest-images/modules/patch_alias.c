// Maps the frame of getppid()'s handler a second time, and makes it return 4343 through that alias.
#include <linux/mm.h>
#include <linux/vmalloc.h>

#include "marker.h"

static int __init patch_alias_init(void) {
  void* handler = find_getppid();
  struct page* frame;
  void* alias;

  if (!handler) {
    return -ENOENT;
  }
  frame = pfn_to_page(PHYS_PFN(__pa_symbol(handler)));
  alias = vmap(&frame, 1, VM_MAP, PAGE_KERNEL);
  if (!alias) {
    return -ENOMEM;
  }
  make_it_return(alias + offset_in_page(handler), 4343);
  vunmap(alias);
  return 0;
}
module_init(patch_alias_init);

MODULE_DESCRIPTION("sva-emu demo: patches code through a writable alias");
MODULE_LICENSE("GPL");
