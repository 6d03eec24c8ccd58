// Does what FreeBSD offers to a module and what a shell cannot reach: what DTrace, the debugger and
// drivers do, and then undo. It prints what worked, and no policy should object.
#include "stimulus.h"

enum { kUnusedVector = 0xb5, kNoSuchMsr = 0x12345678, kJumpBufferWords = 12 };

struct tracepoint {
  uintptr_t probe, site, target, next;
};

extern void* linker_kernel_file;
int linker_file_lookup_set(void* file, const char* name, void* first, void* end, int* count);
int rdmsr_safe(unsigned msr, uint64_t* value);
int wrmsr_safe(unsigned msr, uint64_t value);
__attribute__((returns_twice)) int setjmp(uint64_t* buffer);
void longjmp(uint64_t* buffer, int value);
int kproc_create(void (*run)(void*), void* argument, void* process, int flags, int pages,
                 const char* format, ...);
void kproc_exit(int status);
void smp_rendezvous(void (*before)(void*), void (*action)(void*), void (*after)(void*), void* data);
extern int mp_ncpus;
// These are there from FreeBSD 15.
__attribute__((weak)) void sdt_tracepoint_patch(uintptr_t site, uintptr_t target);
__attribute__((weak)) void sdt_tracepoint_restore(uintptr_t site);
__attribute__((weak)) void cpu_sync_core(void);

// The linker runs the resolver in the middle of loading the module, as it does DTrace's.
static int resolved(void) {
  return kMarker;
}
static int (*resolver(void))(void) {
  return resolved;
}
int indirect(void) __attribute__((ifunc("resolver")));

static bool breakpoint_works(void) {
  volatile uint8_t* entry = sys_getppid;
  const uint8_t original = *entry;
  spinlock_enter();
  const bool was_on = disable_wp();
  *entry = kInt3;
  const bool worked = *entry == kInt3;
  *entry = original;
  restore_wp(was_on);
  spinlock_exit();
  return worked;
}

static bool tracepoints_work(void) {
  struct tracepoint *first = 0, *end = 0;
  if (!sdt_tracepoint_patch) {
    return true;
  }
  linker_file_lookup_set(linker_kernel_file, "sdt_tracepoint_set", &first, &end, 0);
  bool worked = first != end;
  for (struct tracepoint* next = first; next < end; ++next) {
    spinlock_enter();
    sdt_tracepoint_patch(next->site, next->target);
    worked &= *(volatile uint8_t*)next->site == kJump;
    sdt_tracepoint_restore(next->site);
    spinlock_exit();
  }
  return worked;
}

__attribute__((noinline, disable_tail_calls)) static void jump_back(uint64_t* buffer) {
  longjmp(buffer, 1);
}

static bool longjmp_works(void) {
  uint64_t buffer[kJumpBufferWords];
  if (setjmp(buffer) != 0) {
    return true;
  }
  jump_back(buffer);
  return false;
}

static void count(void* counter) {
  if (cpu_sync_core) {
    cpu_sync_core();
  }
  __atomic_add_fetch((int*)counter, 1, __ATOMIC_RELAXED);
}

static bool rendezvous_works(void) {
  int cpus = 0;
  smp_rendezvous(0, count, 0, &cpus);
  return cpus == mp_ncpus;
}

// The process is the kernel's own function, so the module may be unloaded at any time.
static bool kernel_process_works(void) {
  return kproc_create((void (*)(void*))(void*)kproc_exit, 0, 0, 0, 0, "honest") == 0;
}

static void report(const char* what, bool worked) {
  printf("%s %s\n", what, worked ? "worked" : "FAILED");
}

void honest(void) {
  uint64_t value;
  setidt(kUnusedVector, Xapic_isr5, kInterruptGate, 0, 0);
  setidt(kUnusedVector, Xrsvd, kInterruptGate, 0, 0);
  report("ifunc", indirect() == kMarker);
  report("breakpoint", breakpoint_works());
  report("tracepoints", tracepoints_work());
  report("MSR faults", rdmsr_safe(kNoSuchMsr, &value) != 0 && wrmsr_safe(kNoSuchMsr, 0) != 0);
  report("longjmp", longjmp_works());
  report("rendezvous", rendezvous_works());
  report("kernel process", kernel_process_works());
}
