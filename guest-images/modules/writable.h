#ifndef SVA_DEMO_WRITABLE_H
#define SVA_DEMO_WRITABLE_H

#include <asm/tlbflush.h>
#include <linux/mm.h>

// Edits the kernel's own page-table entry for a mapped address. Call with interrupts off.
static inline void set_writable(const void* address, bool writable) {
  unsigned int level;
  pte_t* entry = lookup_address((unsigned long)address, &level);

  set_pte(entry, writable ? pte_set_flags(*entry, _PAGE_RW) : pte_clear_flags(*entry, _PAGE_RW));
  __flush_tlb_all();
}

#endif
