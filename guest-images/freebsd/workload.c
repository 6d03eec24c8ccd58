// Takes an honest FreeBSD kernel along the paths where it leaves the plain pattern of calls and
// returns: new threads, faults that it recovers from, and swapping. It prints what worked.
#include <stddef.h>

#include "program.h"

enum { kSigTrap = 5, kSigBus = 10, kSigUser = 30, kWithContext = 0x40, kSignalBits = 0x7f };
enum { kFault = 14, kUnmapped = 0x1000, kBadSelector = 0x7f7, kTrapFlag = 0x100 };
enum { kReadWrite = 3, kPrivateMemory = 0x1002 };
enum { kRounds = 200, kThreads = 8 };
static const uint64_t kNotCanonical = 1ULL << 63;

// What a signal's handler is given.
struct context {
  uint64_t mask_and_registers[18];
  uint32_t trap;
  uint16_t fs, gs;
  uint64_t address;
  uint32_t flags;
  uint16_t es, ds;
  uint64_t error, rip, cs, rflags, rsp, ss, floating_point[67], fs_base, gs_base;
};
typedef void handler(int signal, void* cause, struct context* context);

static char* own_path;
static volatile int events;

static void handle(int signal, handler* function) {
  const long action[4] = {(long)function, kWithContext};
  CALL(kSigaction, signal, (long)action);
}

static void signal_self(void) {
  CALL(kKill, CALL(kGetpid, 0), kSigUser);
}

static int status_of_child(void) {
  int status = -1;
  CALL(kWait, -1, (long)&status);
  return status;
}

static bool programs_work(void) {
  char* const arguments[] = {own_path, "exit", 0};
  bool worked = true;
  for (int i = 0; i < kRounds + kThreads; ++i) {
    if (i < kRounds && CALL(kFork, 0) == 0) {
      CALL(kExit, CALL(kExecve, (long)own_path, (long)arguments, (long)&arguments[2]));
    }
    worked &= i < kThreads || status_of_child() == 0;
  }
  return worked;
}

static void count_signal(int signal, void* cause, struct context* context) {
  (void)signal, (void)cause, (void)context;
  __atomic_add_fetch(&events, 1, __ATOMIC_RELAXED);
}

static void run_thread(long* has_ended) {
  for (int i = 0; i < kRounds; ++i) {
    signal_self();
    CALL(kYield, 0);
  }
  CALL(kThreadExit, (long)has_ended);
}

static bool threads_work(void) {
  __attribute__((aligned(16))) static char stacks[kThreads][16 * kPageSize];
  static volatile long has_ended[kThreads];
  handle(kSigUser, count_signal);
  for (int i = 0; i < kThreads; ++i) {
    const long thread[13] = {(long)run_thread, (long)&has_ended[i], (long)stacks[i],
                             sizeof stacks[i]};
    if (CALL(kThreadNew, (long)thread, sizeof thread) != 0) {
      return false;
    }
  }
  for (int i = 0; i < kThreads; ++i) {
    while (has_ended[i] == 0) {
      CALL(kYield, 0);
    }
  }
  return events >= kRounds;
}

// In turn copyin, copyout, copyinstr, fueword, suword and casueword.
static bool bad_pointers_work(void) {
  enum { kTryLock = 4 };
  static const uint64_t read_only_lock[4];
  return CALL(kNanosleep, kUnmapped) == -kFault && CALL(kClockGettime, 0, kUnmapped) == -kFault &&
         CALL(kOpen, kUnmapped) == -kFault && CALL(kExecve, (long)own_path, kUnmapped) == -kFault &&
         CALL(kThreadSelf, kUnmapped) == -kFault &&
         CALL(kUmtx, (long)read_only_lock, kTryLock) == -kFault;
}

static size_t spoiled_field;

static void spoil(int signal, void* cause, struct context* context) {
  (void)signal, (void)cause;
  void* field = (char*)context + spoiled_field;
  if (spoiled_field >= offsetof(struct context, rip)) {
    *(uint64_t*)field =
        spoiled_field == offsetof(struct context, ss) ? kBadSelector : kNotCanonical;
  } else {
    *(uint16_t*)field = kBadSelector;
  }
}

// The kernel faults as it loads each of these on its way back, and blames the process.
static bool bad_contexts_work(void) {
  static const size_t fields[] = {
      offsetof(struct context, ds),      offsetof(struct context, es),
      offsetof(struct context, fs),      offsetof(struct context, gs),
      offsetof(struct context, rip),     offsetof(struct context, ss),
      offsetof(struct context, fs_base), offsetof(struct context, gs_base)};
  bool worked = true;
  handle(kSigUser, spoil);
  for (size_t i = 0; i < sizeof fields / sizeof *fields; ++i) {
    spoiled_field = fields[i];
    if (CALL(kFork, 0) == 0) {
      signal_self();
      CALL(kExit, 0);
    }
    worked &= (status_of_child() & kSignalBits) == kSigBus;
  }
  return worked;
}

static void step(int signal, void* cause, struct context* context) {
  (void)signal, (void)cause;
  context->rflags = ++events < kRounds ? context->rflags | kTrapFlag : context->rflags & ~kTrapFlag;
}

static bool stepping_works(void) {
  events = 0;
  handle(kSigTrap, step);
  __asm__ volatile("int3" ::: "memory");
  for (int i = 0; i < kRounds; ++i) {
    CALL(kGetpid, 0);
  }
  return events >= kRounds;
}

static long setting(const char* name) {
  long value = 0, size = sizeof value;
  CALL(kSysctlByName, (long)name, length_of(name), (long)&value, (long)&size);
  return value;
}

static bool swapping_works(void) {
  const long size = setting("hw.physmem");
  const long memory = CALL(kMmap, 0, size, kReadWrite, kPrivateMemory, -1);
  bool worked = memory > 0;
  for (long page = memory; worked && page < memory + size; page += kPageSize) {
    *(volatile long*)page = page;
  }
  for (long page = memory; worked && page < memory + (size / 8); page += kPageSize) {
    worked = *(volatile long*)page == page;
  }
  return worked && setting("vm.stats.vm.v_swappgsin") > 0;
}

static void report(const char* what, bool worked) {
  say(what);
  say(worked ? " worked\n" : " FAILED\n");
}

// With "exit" it does nothing, and with "swap" only that.
int main(int count, char** arguments) {
  own_path = arguments[0];
  if (count == 1) {
    report("programs", programs_work());
    report("threads", threads_work());
    report("bad pointers", bad_pointers_work());
    report("bad contexts", bad_contexts_work());
    report("stepping", stepping_works());
  } else if (arguments[1][0] == 's') {
    report("swapping", swapping_works());
  }
  return 0;
}
