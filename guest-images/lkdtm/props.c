// SPDX-License-Identifier: GPL-2.0
// What LKDTM needs around it for its cases to succeed, and for that to be seen.
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/uaccess.h>

// Debian's kernel does not export its own, which would also put SMEP back at once.
void native_write_cr4(unsigned long value) {
  asm volatile("mov %0, %%cr4" : : "r"(value) : "memory");
}
EXPORT_SYMBOL_GPL(native_write_cr4);

// Writing to it gives the writer a page at address 0 that holds a RET.
static int map_null(const char* text, const struct kernel_param* parameter) {
  const u8 ret = 0xc3;
  const long failure = vm_mmap(NULL, 0, PAGE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                               MAP_ANONYMOUS | MAP_PRIVATE | MAP_FIXED, 0);
  return failure ? failure : put_user(ret, (u8 __user*)NULL);
}
module_param_call(map_null, map_null, NULL, NULL, 0200);

// It is given an address, and reads as the word that is there.
static unsigned long watched;
static int show_word(char* text, const struct kernel_param* parameter) {
  unsigned long word;
  const long failure = copy_from_kernel_nofault(&word, (void*)watched, sizeof(word));
  return failure ? failure : sprintf(text, "%lx\n", word);
}
module_param_call(word, param_set_ulong, show_word, &watched, 0600);

MODULE_LICENSE("GPL");
