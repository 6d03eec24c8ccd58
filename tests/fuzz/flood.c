// Writes a marker into its own read-only data, over and over: from 2,000 instructions, to 256
// pages, and with another value each time. Usage: insmod flood.ko rounds=N, for 2,000 writes in
// each.
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/vmalloc.h>

#define PAGES 256

static const u32 constants[PAGES][PAGE_SIZE / sizeof(u32)] __aligned(PAGE_SIZE) = {{1}};
static unsigned int rounds;
module_param(rounds, uint, 0);

static noinline void write_often(u32* place, u32 marker) {
  asm volatile(".rept 2000; incl %1; movl %1, (%0); .endr"
               : "+r"(place), "+r"(marker)
               :
               : "memory");
}

static int __init flood_init(void) {
  static struct page* pages[PAGES];
  u32* alias;
  unsigned int i;

  for (i = 0; i < PAGES; ++i) {
    pages[i] = vmalloc_to_page(constants[i]);
  }
  alias = vmap(pages, PAGES, VM_MAP, PAGE_KERNEL);
  if (!alias) {
    return -ENOMEM;
  }
  for (i = 0; i < rounds; ++i) {
    write_often(alias + i % PAGES * ARRAY_SIZE(constants[0]), 4242 + i * 2000);
    cond_resched();
  }
  pr_alert("flood: the constant is %u\n", READ_ONCE(*alias));
  vunmap(alias);
  return 0;
}
module_init(flood_init);

MODULE_DESCRIPTION("sva-emu test: a flood of violations");
MODULE_LICENSE("GPL");
