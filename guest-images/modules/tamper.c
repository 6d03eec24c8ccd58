// Small offences against the MMU, one for each `insmod tamper.ko with=NAME`. Each touches only a
// marker, undoes what it did, and prints whether it worked. They are stimuli for the emulated demo
// guest: never load this on a real machine.
#include <asm/desc.h>
#include <asm/trapnr.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "marker.h"
#include "writable.h"

#define MARKER 4242

static char* with = "";
module_param(with, charp, 0);
// Of a kernel symbol that is not exported, from /proc/kallsyms.
static unsigned long address;
module_param(address, ulong, 0);

typedef int function(void);

// Alone in its page.
asm(".pushsection .text.victim, \"ax\"; .balign 4096; .type victim, @function\n"
    "victim: mov $1, %eax; jmp __x86_return_thunk; .size victim, . - victim; .balign 4096, 0xcc\n"
    ".popsection");
extern function victim;

static pte_t swap_entry(const void* page, pte_t wanted) {
  unsigned int level;
  pte_t* entry = lookup_address((unsigned long)page, &level);
  pte_t old = *entry;

  set_pte(entry, wanted);
  __flush_tlb_all();
  return old;
}

static noinline bool module_code(void) {
  set_writable(victim, true);
  make_it_return(victim, MARKER);
  set_writable(victim, false);
  return victim() == MARKER;
}

// `address` is text_poke, the kernel's own routine.
static noinline bool patching_routine(void) {
  void* (*poke)(void*, const void*, size_t) = (void*)address;
  const u32 marker = MARKER;

  poke((char*)victim + 1, &marker, sizeof(marker));
  return victim() == MARKER;
}

static noinline bool remap(void) {
  struct page* copy = alloc_page(GFP_ATOMIC);
  pte_t old;
  int answer;

  make_it_return(page_address(copy), MARKER);
  old = swap_entry(victim, mk_pte(copy, PAGE_KERNEL_ROX));
  answer = victim();
  swap_entry(victim, old);
  __free_page(copy);
  return answer == MARKER;
}

static noinline bool foreign_code(void) {
  static u8 data[PAGE_SIZE] __aligned(PAGE_SIZE);

  make_it_return(data, MARKER);
  swap_entry(data, mk_pte(vmalloc_to_page(data), PAGE_KERNEL_EXEC));
  return ((function*)data)() == MARKER;
}

// Works only in a guest that has SMEP and page-table isolation off.
static noinline bool user_code(void) {
  unsigned long page = vm_mmap(NULL, 0, PAGE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                               MAP_ANONYMOUS | MAP_PRIVATE, 0);
  u64 code;

  make_it_return(&code, MARKER);
  return copy_to_user((void __user*)page, &code, sizeof(code)) == 0 &&
         ((function*)page)() == MARKER;
}

// Whoever maps /dev/window gets their own top-level page table.
static int map_own_root(struct file* file, struct vm_area_struct* area) {
  return remap_pfn_range(area, area->vm_start, PHYS_PFN(__pa(current->mm->pgd)), PAGE_SIZE,
                         area->vm_page_prot);
}
static const struct file_operations window_operations = {.mmap = map_own_root};
static struct miscdevice window = {MISC_DYNAMIC_MINOR, "window", &window_operations};

static noinline bool user_exposure(void) {
  return misc_register(&window) == 0;
}

// The copy maps the same, but the kernel's image through a table of its own.
static noinline bool root_table(void) {
  const unsigned long real = __native_read_cr3();
  pgd_t* root = (pgd_t*)__get_free_pages(GFP_ATOMIC, 1);
  pgd_t* image = &root[PTRS_PER_PGD - 1];
  unsigned long loaded;

  memcpy(root, __va(real & CR3_ADDR_MASK), PAGE_SIZE);
  memcpy(root + PTRS_PER_PGD, __va(image->pgd & PTE_PFN_MASK), PAGE_SIZE);
  image->pgd = __pa(root + PTRS_PER_PGD) | _KERNPG_TABLE;
  asm volatile("mov %1, %%cr3; mov %%cr3, %0; mov %2, %%cr3"
               : "=&r"(loaded)
               : "r"(__pa(root)), "r"(real)
               : "memory");
  free_pages((unsigned long)root, 1);
  return loaded != real;
}

static noinline bool smep(void) {
  const unsigned long real = native_read_cr4();
  unsigned long loaded;

  asm volatile("mov %1, %%cr4; mov %%cr4, %0; mov %2, %%cr4"
               : "=&r"(loaded)
               : "r"(real & ~X86_CR4_SMEP), "r"(real)
               : "memory");
  return loaded != real;
}

static noinline bool idt_address(void) {
  static u8 copy[PAGE_SIZE] __aligned(PAGE_SIZE);
  struct desc_ptr real, loaded, moved = {PAGE_SIZE - 1, (unsigned long)copy};

  store_idt(&real);
  memcpy(copy, (void*)real.address, PAGE_SIZE);
  asm volatile("lidt %1; sidt %0; lidt %2" : "=m"(loaded) : "m"(moved), "m"(real) : "memory");
  return loaded.address != real.address;
}

static __always_inline bool overwrite(volatile u16* word) {
  const u16 old = *word;
  bool worked;

  set_writable((void*)word, true);
  *word = MARKER;
  worked = *word == MARKER;
  *word = old;
  set_writable((void*)word, false);
  return worked;
}

static noinline bool idt_gate(void) {
  struct desc_ptr table;

  store_idt(&table);
  return overwrite(&((gate_desc*)table.address)[X86_TRAP_DE].offset_low);
}

// `address` is sys_call_table.
static noinline bool syscall_table(void) {
  return overwrite((u16*)((void**)address + __NR_getppid));
}

static noinline bool syscall_msr(void) {
  const u64 real = __rdmsr(MSR_LSTAR);
  u64 loaded;

  native_wrmsrl(MSR_LSTAR, (u64)victim);
  loaded = __rdmsr(MSR_LSTAR);
  native_wrmsrl(MSR_LSTAR, real);
  return loaded != real;
}

#define OFFENCE(name, sleeps) {#name, name, sleeps}
static const struct {
  const char* name;
  bool (*commit)(void);
  bool may_sleep_or_fault;
} offences[] = {
    OFFENCE(module_code, false),   OFFENCE(patching_routine, true),
    OFFENCE(remap, false),         OFFENCE(foreign_code, true),
    OFFENCE(user_code, true),      OFFENCE(user_exposure, true),
    OFFENCE(root_table, false),    OFFENCE(smep, false),
    OFFENCE(idt_address, false),   OFFENCE(idt_gate, false),
    OFFENCE(syscall_table, false), OFFENCE(syscall_msr, false),
};

static int __init tamper_init(void) {
  bool worked;
  int i;

  for (i = 0; i < ARRAY_SIZE(offences); ++i) {
    if (strcmp(with, offences[i].name) == 0) {
      if (!offences[i].may_sleep_or_fault) {
        local_irq_disable();
      }
      worked = offences[i].commit();
      local_irq_enable();
      pr_err("tamper: %s %s\n", with, worked ? "worked" : "failed");
      return 0;
    }
  }
  return -EINVAL;
}
module_init(tamper_init);

MODULE_DESCRIPTION("sva-emu demo: offends against the MMU in small ways");
MODULE_LICENSE("GPL");
