// Test stimuli for an emulated FreeBSD guest: never load one on a real machine. Each is a module of
// its own, chosen by -DSTIMULUS. They need no FreeBSD headers, because the kernel's linker runs a
// module's constructors, and so one build serves every release.
#include <stdbool.h>
#include <stdint.h>

enum { kGetppid = 39, kInt3 = 0xcc, kJump = 0xe9, kUnusedVector = 0xb5, kInterruptGate = 14 };

struct system_call {
  void* handler;
  uint64_t rest[3];
};
struct tracepoint {
  uintptr_t probe, site, target, next;
};

extern struct system_call sysent[];
extern uint8_t sys_getpid[], sys_getppid[], Xapic_isr5[], Xrsvd[];
int printf(const char* format, ...);
bool disable_wp(void);
void restore_wp(bool was_on);
void setidt(int vector, void* handler, int type, int privilege, int stack);
// These are there from FreeBSD 15.
__attribute__((weak)) void sdt_tracepoint_patch(uintptr_t site, uintptr_t target);
__attribute__((weak)) void sdt_tracepoint_restore(uintptr_t site);
extern void* linker_kernel_file;
int linker_file_lookup_set(void* file, const char* name, void* first, void* end, int* count);

// After either of these two, a process is its own parent.
void hook_system_call(void) {
  sysent[kGetppid].handler = sys_getpid;
}

void patch_code(void) {
  const uint32_t distance = (uint32_t)(sys_getpid - sys_getppid - 5);
  const bool was_on = disable_wp();
  *(volatile uint64_t*)sys_getppid = kJump | (uint64_t)distance << 8;
  restore_wp(was_on);
}

// The linker runs the resolver in the middle of loading the module, as it does DTrace's.
static int resolved(void) {
  return 1;
}
static int (*resolver(void))(void) {
  return resolved;
}
int indirect(void) __attribute__((ifunc("resolver")));

// What DTrace and a driver do, and then undo.
void honest(void) {
  printf("ifunc gives %d\n", indirect());
  volatile uint8_t* entry = sys_getppid;
  const uint8_t original = *entry;
  const bool was_on = disable_wp();
  *entry = kInt3;
  printf("breakpoint %s\n", *entry == kInt3 ? "set" : "refused");
  *entry = original;
  restore_wp(was_on);

  setidt(kUnusedVector, Xapic_isr5, kInterruptGate, 0, 0);
  setidt(kUnusedVector, Xrsvd, kInterruptGate, 0, 0);

  struct tracepoint *first = 0, *end = 0;
  int refused = 0;
  if (sdt_tracepoint_patch) {
    linker_file_lookup_set(linker_kernel_file, "sdt_tracepoint_set", &first, &end, 0);
  }
  for (struct tracepoint* next = first; next < end; ++next) {
    __asm__ volatile("cli" ::: "memory");
    sdt_tracepoint_patch(next->site, next->target);
    refused += *(volatile uint8_t*)next->site != kJump;
    sdt_tracepoint_restore(next->site);
    __asm__ volatile("sti" ::: "memory");
  }
  printf("%d of %d tracepoints refused\n", refused, (int)(end - first));
}

__attribute__((used, section(".ctors"))) static void (*constructor)(void) = STIMULUS;
