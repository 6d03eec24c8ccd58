// Tampers with ghost-victim, which prints the parameters: its page tables, its saved registers, or
// the result of its next mmap.
#include <asm/tlbflush.h>
#include <linux/kprobes.h>
#include <linux/sched/task_stack.h>

#include "ghost_victim.h"

static unsigned long page;
module_param(page, ulong, 0);
static unsigned long function;
module_param(function, ulong, 0);

static pte_t* entry_of(struct mm_struct* mm, unsigned long address) {
  pud_t* upper = pud_offset(p4d_offset(pgd_offset(mm, address), address), address);

  return pte_offset_kernel(pmd_offset(upper, address), address);
}

static int exchange_pages(struct task_struct* victim) {
  swap(*entry_of(victim->mm, page), *entry_of(victim->mm, page + PAGE_SIZE));
  __flush_tlb_all();
  return 0;
}

static int take_register(struct task_struct* victim) {
  struct pt_regs* saved = task_pt_regs(victim);

  pr_info("the module saw %#lx\n", saved->r12);
  saved->r12 = 0xbad;
  return 0;
}

static int redirect(struct task_struct* victim) {
  task_pt_regs(victim)->ip = function;
  return 0;
}

static int after_mmap(struct kretprobe_instance* call, struct pt_regs* registers) {
  if (current->pid == pid) {
    regs_set_return_value(registers, page);
    pid = -1;
  }
  return 0;
}

static int lie_about_mmap(struct task_struct* victim) {
  static struct kretprobe probe = {.kp.symbol_name = "__x64_sys_mmap", .handler = after_mmap};

  return register_kretprobe(&probe);
}

static int __init ghost_tamper_init(void) {
  static const struct attack kAttacks[] = {{"remap", exchange_pages},
                                           {"register", take_register},
                                           {"redirect", redirect},
                                           {"mmap", lie_about_mmap},
                                           {}};

  return run_attack(kAttacks);
}
module_init(ghost_tamper_init);

MODULE_DESCRIPTION("sva-emu demo: tampers with a protected program");
MODULE_LICENSE("GPL");
