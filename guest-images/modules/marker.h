// What the code-patching demos share. Each makes getppid() return a marker, by a different road.
// They are stimuli for the emulated demo guest: never load one on a real machine.
#ifndef SVA_DEMO_MARKER_H
#define SVA_DEMO_MARKER_H

#include <linux/kprobes.h>
#include <linux/module.h>

// The handler is not exported, but a kprobe that is never enabled learns its address.
static inline void* find_getppid(void) {
  struct kprobe probe = {.symbol_name = "__x64_sys_getppid", .flags = KPROBE_FLAG_DISABLED};

  if (register_kprobe(&probe) < 0) {
    return NULL;
  }
  unregister_kprobe(&probe);
  return probe.addr;
}

// One store of: mov $marker, %eax; ret; int3; int3
static __always_inline void make_it_return(void* code, u32 marker) {
  *(volatile u64*)code = 0xb8 | (u64)marker << 8 | 0xccccc3ULL << 40;
}

#endif
