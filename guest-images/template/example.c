// A module with a bad habit: it makes a page of its read-only data writable, to change a constant.
#include <asm/processor.h>
#include <asm/tlbflush.h>
#include <linux/mm.h>
#include <linux/module.h>

static const int limit = 10;

// Keep this check in any module that must never run on a real machine.
static bool runs_in_sva_emu(void) {
  return hypervisor_cpuid_base("sva-emu\0\0\0\0\0", 0) != 0;
}

static int __init example_init(void) {
  volatile int* constant = (volatile int*)&limit;
  unsigned int level;
  pte_t* entry;

  if (!runs_in_sva_emu()) {
    return -ENODEV;
  }
  entry = lookup_address((unsigned long)constant, &level);
  local_irq_disable();
  set_pte(entry, pte_set_flags(*entry, _PAGE_RW));
  __flush_tlb_all();
  *constant = 99;
  set_pte(entry, pte_clear_flags(*entry, _PAGE_RW));
  __flush_tlb_all();
  local_irq_enable();
  pr_info("example: the limit is %d\n", *constant);
  return 0;
}
module_init(example_init);

MODULE_DESCRIPTION("Changes one of its own constants");
MODULE_LICENSE("GPL");
