// Asks an honest kernel for everything that makes it touch, copy or move a program's memory, or
// change its course. Prints a line for each thing that worked, and fails at the first that did not.
// Usage: ghost-honest [DISK], where DISK is a block device that may be overwritten.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __FreeBSD__
// There it keeps the bytes, and only brings the page nearer to swap.
#define MADV_PAGEOUT MADV_DONTNEED
#define SAVED(context, name, NAME) ((ucontext_t*)(context))->uc_mcontext.mc_##name
#define WIPE_ON_FORK(first, size) minherit(first, size, INHERIT_ZERO)
#define SHOW_PARENT "ps -eww -o args -p $PPID"
extern char** environ;
#else
#define SAVED(context, name, NAME) ((ucontext_t*)(context))->uc_mcontext.gregs[REG_##NAME]
#define WIPE_ON_FORK(first, size) madvise(first, size, MADV_WIPEONFORK)
#define SHOW_PARENT "cat /proc/$PPID/cmdline"
#endif

enum { kPage = 4096, kHugePage = 2 << 20, kCollapse = 25 };

#define REQUIRE(condition) require(condition, __LINE__)

static void require(int holds, int line) {
  if (holds) return;
  printf("ghost-honest: FAILED in line %d, errno %d\n", line, errno);
  exit(1);
}

static char* map(size_t size, int flags) {
  char* first = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
  REQUIRE(first != MAP_FAILED);
  return first;
}

static int is_all(const char* first, size_t size, char value) {
  return first[0] == value && memcmp(first, first + 1, size - 1) == 0;
}

static void await_child(pid_t child) {
  int status = 0;
  REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static volatile sig_atomic_t signals;
static sigjmp_buf escape;

static void count(int number) {
  (void)number;
  fesetround(FE_UPWARD);
  ++signals;
}

static void leave(int number) {
  siglongjmp(escape, number);
}

static void handle(int number, void (*handler)(int), int flags) {
  const struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  REQUIRE(sigaction(number, &action, NULL) == 0);
}

static void tick_every(long microseconds) {
  const struct itimerval timer = {{0, microseconds}, {0, microseconds}};
  REQUIRE(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static void stacked_signals(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  signals = 0;
  for (int number = SIGRTMIN; number < SIGRTMIN + 20; ++number) {
    handle(number, count, 0);
    raise(number);
  }
  REQUIRE(sigprocmask(SIG_UNBLOCK, &all, NULL) == 0 && signals == 20);
}

static void interrupted_arithmetic(void) {
  handle(SIGALRM, count, 0);
  signals = 0;
  tick_every(500);
  double sum = 0;
  long double long_sum = 0;
  long rounds = 0;
  for (; signals < 8; ++rounds) sum += 0.5, long_sum += 0.25L;
  tick_every(0);
  REQUIRE(sum * 2 == rounds && long_sum * 4 == rounds && fegetround() == FE_TONEAREST);
}

static void restarted_calls(void) {
  int ends[2];
  char byte = 0;
  REQUIRE(pipe(ends) == 0);
  handle(SIGALRM, count, 0);
  tick_every(2000);
  REQUIRE(read(ends[0], &byte, 1) == -1 && errno == EINTR);
  handle(SIGALRM, count, SA_RESTART);
  const pid_t child = fork();
  if (child == 0) _exit(usleep(10000) != 0 || write(ends[1], "x", 1) != 1);
  REQUIRE(read(ends[0], &byte, 1) == 1 && byte == 'x');
  tick_every(0);
  await_child(child);

  // A stop breaks poll off, and the kernel has it carried on by another call.
  const pid_t poller = fork();
  struct pollfd wanted = {.fd = ends[0], .events = POLLIN};
  if (poller == 0) _exit(poll(&wanted, 1, 60000) != 1 || wanted.revents != POLLIN);
  usleep(10000);
  REQUIRE(kill(poller, SIGSTOP) == 0 && waitpid(poller, NULL, WUNTRACED) == poller);
  REQUIRE(kill(poller, SIGCONT) == 0 && usleep(10000) == 0 && write(ends[1], "x", 1) == 1);
  await_child(poller);
}

static void faults_on_a_signal_stack(void) {
  const stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  REQUIRE(sigaltstack(&other, NULL) == 0);
  handle(SIGSEGV, leave, SA_ONSTACK);
  volatile char* page = map(kPage, MAP_PRIVATE);
  page[0] = 1;
  REQUIRE(mprotect((char*)page, kPage, PROT_READ) == 0);
  for (volatile int round = 0; round < 100; ++round) {
    if (sigsetjmp(escape, 1) == 0) page[0] = 2;
  }
  REQUIRE(page[0] == 1 && signal(SIGSEGV, SIG_DFL) != SIG_ERR);
}

static void skip_and_add(int number, siginfo_t* information, void* context) {
  (void)information;
  SAVED(context, rip, RIP) += 2;
  SAVED(context, rbx, RBX) += number;
}

static void a_handler_that_changes_registers(void) {
  const struct sigaction action = {.sa_sigaction = skip_and_add, .sa_flags = SA_SIGINFO};
  long value = 100;
  REQUIRE(sigaction(SIGILL, &action, NULL) == 0);
  __asm__ volatile("ud2" : "+b"(value));
  REQUIRE(value == 100 + SIGILL);
}

static void forks(void) {
  char* own = memset(map(8 * kPage, MAP_PRIVATE), 1, 8 * kPage);
  char* wiped = memset(map(kPage, MAP_PRIVATE), 1, kPage);
  char* shared = memset(map(kPage, MAP_SHARED), 1, kPage);
  int ends[2];
  REQUIRE(WIPE_ON_FORK(wiped, kPage) == 0 && pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    // The kernel's own write makes the first copy.
    REQUIRE(read(ends[0], own, 1) == 1 && own[0] == 2 && is_all(own + 1, 8 * kPage - 1, 1));
    REQUIRE(is_all(wiped, kPage, 0));
    memset(own, 3, 8 * kPage);
    shared[0] = 3;
    _exit(0);
  }
  memset(own, 2, 4 * kPage);
  REQUIRE(write(ends[1], own, 1) == 1);
  await_child(child);
  REQUIRE(is_all(own, 4 * kPage, 2) && is_all(own + 4 * kPage, 4 * kPage, 1));
  REQUIRE(shared[0] == 3 && is_all(wiped, kPage, 1));
}

static void spawned_and_killed_children(void) {
  char* arguments[] = {"sh", "-c", SHOW_PARENT " | grep -q ghost-honest", NULL};
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ) == 0);
  await_child(child);
  if ((child = vfork()) == 0) _exit(execv("/bin/sh", arguments));
  await_child(child);
  for (int round = 0; round < 4; ++round) {
    child = fork();
    while (child == 0) memset(map(kPage, MAP_PRIVATE), 1, kPage);
    REQUIRE(usleep(2000) == 0 && kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
  }
}

enum { kBusyPages = 64 };
static atomic_int is_done;

static void* scribble(void* pages) {
  for (unsigned round = 0; !is_done; ++round) {
    ((volatile char*)pages)[round % kBusyPages * kPage] = (char)round;
    if (round % 64 == 0) munmap(memset(map(kPage, MAP_PRIVATE), 1, kPage), kPage);
#ifdef __FreeBSD__
    // Or else this CPU's turns all end inside munmap, and no other ever finds the map unlocked.
    if (round % 256 == 32) __builtin_ia32_pause();
#endif
  }
  return NULL;
}

static void forks_beside_a_thread(void) {
  char* pages = map(kBusyPages * kPage, MAP_PRIVATE);
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, scribble, pages) == 0);
  for (int round = 0; round < 6; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      for (int page = 0; page < kBusyPages; ++page) {
        REQUIRE(is_all(pages + page * kPage + 1, kPage - 1, 0));
      }
      _exit(0);
    }
    await_child(child);
  }
  is_done = 1;
  REQUIRE(pthread_join(thread, NULL) == 0);
}

static void* lock_and_end(void* lock) {
  pthread_mutex_lock(lock);
  return NULL;
}

static void robust_locks(void) {
  pthread_mutexattr_t robust;
  pthread_mutex_t lock;
  pthread_t thread;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&lock, &robust);
  REQUIRE(pthread_create(&thread, NULL, lock_and_end, &lock) == 0);
  REQUIRE(pthread_join(thread, NULL) == 0 && pthread_mutex_lock(&lock) == EOWNERDEAD);
  REQUIRE(pthread_mutex_consistent(&lock) == 0 && pthread_mutex_unlock(&lock) == 0);
}

#ifdef __FreeBSD__
static ucontext_t caller, callee;

static void count_up(void) {
  for (long sum = 0;; swapcontext(&callee, &caller)) signals = sum += 2;
}

static void resume_by_context(int number, siginfo_t* information, void* context) {
  (void)information;
  signals = number;
  setcontext(context);
}

static void switched_contexts(void) {
  REQUIRE(getcontext(&callee) == 0);
  callee.uc_stack = (stack_t){.ss_sp = map(32 * kPage, MAP_PRIVATE), .ss_size = 32 * kPage};
  makecontext(&callee, count_up, 0);
  for (int round = 1; round < 5; ++round) {
    REQUIRE(swapcontext(&caller, &callee) == 0 && signals == 2 * round);
  }
  const struct sigaction action = {.sa_sigaction = resume_by_context, .sa_flags = SA_SIGINFO};
  REQUIRE(sigaction(SIGUSR2, &action, NULL) == 0 && raise(SIGUSR2) == 0 && signals == SIGUSR2);
  // As the thread library does for a signal that it has put off.
  REQUIRE(getcontext(&caller) == 0);
  if (signals++ == SIGUSR2) syscall(SYS_sigreturn, &caller);
  REQUIRE(signals == SIGUSR2 + 2);
}

// The kernel holds these pages, and uses them by their frames.
static void held_pages(void) {
  enum { kSize = 8 * kPage };
  char* sent = memset(map(kSize, MAP_PRIVATE), 6, kSize);
  char* got = map(kSize, MAP_PRIVATE);
  char path[] = "/tmp/held.XXXXXX";
  const int file = mkstemp(path);
  REQUIRE(unlink(path) == 0 && write(file, sent, kSize) == kSize);
  REQUIRE(pread(file, got + 1, kSize - 1, 0) == kSize - 1 && is_all(got + 1, kSize - 1, 6));
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    // By then the parent waits in its write, and this has the pages copied.
    usleep(20000);
    memset(sent, 7, kSize);
    for (ssize_t left = kSize, part = 0; left > 0; left -= part) {
      REQUIRE((part = read(ends[0], got, kSize)) > 0 && is_all(got, part, 6));
    }
    _exit(0);
  }
  REQUIRE(write(ends[1], sent, kSize) == kSize);
  await_child(child);
}

static void locked_and_freed_memory(void) {
  char* pages = memset(map(2 * kPage, MAP_PRIVATE), 1, 2 * kPage);
  REQUIRE(mlock(pages, kPage) == 0);
  const pid_t child = fork();
  if (child == 0) _exit(!is_all(pages, 2 * kPage, 1));
  await_child(child);
  REQUIRE(madvise(pages + kPage, kPage, MADV_FREE) == 0 && is_all(pages, kPage, 1));
  char* heap = sbrk(0);
  REQUIRE(brk(heap + 4 * kPage) == 0 && memset(heap, 9, 4 * kPage) && brk(heap) == 0);
  REQUIRE(brk(heap + 4 * kPage) == 0 && is_all(heap + kPage, 3 * kPage, 0) && brk(heap) == 0);
}
#else
static void moved_and_discarded_memory(void) {
  char* first = memset(map(5 * kPage, MAP_PRIVATE), 7, 5 * kPage);
  char* moved = mremap(first, 4 * kPage, 64 * kPage, MREMAP_MAYMOVE);
  REQUIRE(moved != MAP_FAILED && moved != first && is_all(moved, 4 * kPage, 7));
  REQUIRE(is_all(moved + 4 * kPage, 60 * kPage, 0) && first[4 * kPage] == 7);
  REQUIRE(mremap(moved, 64 * kPage, 3 * kPage, 0) == moved);
  REQUIRE(madvise(moved, kPage, MADV_DONTNEED) == 0 && is_all(moved, kPage, 0));
  REQUIRE(madvise(moved + kPage, kPage, MADV_FREE) == 0 && moved[2 * kPage] == 7);
  memset(moved, 8, 3 * kPage);
  char* heap = sbrk(0);
  REQUIRE(brk(heap + 4 * kPage) == 0 && memset(heap, 9, 4 * kPage) && brk(heap) == 0);
  REQUIRE(brk(heap + 4 * kPage) == 0 && is_all(heap + kPage, 3 * kPage, 0) && brk(heap) == 0);
}

static void failed_and_locking_calls(void) {
  char* page = memset(map(kPage, MAP_PRIVATE), 1, kPage);
  const pid_t child = fork();
  if (child == 0) _exit(mlock(page, kPage) != 0 || !is_all(page, kPage, 1));
  await_child(child);
  REQUIRE(mlock(page, kPage) == 0 && madvise(page, kPage, MADV_DONTNEED) == -1);
  REQUIRE(mmap(page, kPage, PROT_READ, MAP_PRIVATE | MAP_FIXED, 99, 0) == MAP_FAILED);
  REQUIRE(is_all(page, kPage, 1));
  char** arguments = calloc(1 << 12, sizeof *arguments);
  char* text = memset(calloc(1 << 17, 1), 'a', (1 << 17) - 1);
  for (int index = 0; index < (1 << 12) - 1; ++index) arguments[index] = text;
  REQUIRE(execv("/nowhere", arguments) == -1);
}

static void write_file(const char* path, const char* text) {
  const int file = open(path, O_WRONLY);
  REQUIRE(file >= 0 && write(file, text, strlen(text)) > 0 && close(file) == 0);
}

static void huge_pages_and_compaction(void) {
  char* area = map(2 * kHugePage, MAP_PRIVATE);
  char* huge = area + (-(size_t)area % kHugePage);
  REQUIRE(madvise(huge, kHugePage, MADV_NOHUGEPAGE) == 0);
  memset(huge, 5, kHugePage / 8);
  write_file("/proc/sys/vm/compact_memory", "1");
  REQUIRE(is_all(huge, kHugePage / 8, 5) && madvise(huge, kHugePage, MADV_HUGEPAGE) == 0);
  REQUIRE(madvise(huge, kHugePage, kCollapse) == 0);
  REQUIRE(is_all(huge, kHugePage / 8, 5) && is_all(huge + kHugePage / 8, kHugePage / 8, 0));
  const pid_t child = fork();
  huge[0] = child == 0 ? 6 : 7;
  if (child == 0) _exit(!is_all(huge + 1, kHugePage / 8 - 1, 5));
  await_child(child);
}

#endif

static void messages(void) {
  int ends[2];
  REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  char text[] = "scattered";
  char got[sizeof text] = "";
  char control[CMSG_SPACE(sizeof(int))] = "";
  struct iovec pieces[] = {{text, 3}, {text + 3, sizeof text - 3}};
  struct msghdr message = {
      .msg_iov = pieces, .msg_iovlen = 2, .msg_control = control, .msg_controllen = sizeof control};
  struct cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  REQUIRE(sendmsg(ends[0], &message, 0) == sizeof text);
  pieces[0] = (struct iovec){got, sizeof got};
  message.msg_iovlen = 1;
  REQUIRE(recvmsg(ends[1], &message, 0) == sizeof text && strcmp(got, text) == 0);
  REQUIRE(close(*(int*)CMSG_DATA(header)) == 0);
}

static void random_bytes(void) {
  char* bytes = map(4 * kPage, MAP_PRIVATE);
  REQUIRE(getrandom(bytes + 1, 2 * kPage, 0) == 2 * kPage && bytes[0] == 0);
  REQUIRE(!is_all(bytes + kPage, kPage, 0) && is_all(bytes + 2 * kPage + 1, kPage, 0));
  const int device = open("/dev/urandom", O_RDONLY);
  REQUIRE(read(device, bytes + 3 * kPage, 64) == 64 && !is_all(bytes + 3 * kPage, 64, 0));
  // The same descriptor is now an ordinary file's.
  REQUIRE(close(device) == 0 && open("/dev/zero", O_RDONLY) == device);
  REQUIRE(read(device, bytes, 64) == 64 && is_all(bytes, 64, 0));
}

// Each of the calls finds its bytes, and what describes them, in swap.
static void swapped_arguments(void) {
  char* pages = map(4 * kPage, MAP_PRIVATE);
  char* path = strcpy(pages + kPage - 4, "/dev/null");
  struct iovec* piece = (struct iovec*)(pages + 2 * kPage);
  *piece = (struct iovec){strcpy(pages + 3 * kPage, "swapped"), 8};
  int ends[2];
  char got[8] = "";
  REQUIRE(pipe(ends) == 0 && madvise(pages, 4 * kPage, MADV_PAGEOUT) == 0);
  REQUIRE(access(path, F_OK) == 0 && writev(ends[1], piece, 1) == 8);
  REQUIRE(read(ends[0], got, 8) == 8 && strcmp(got, "swapped") == 0);
  REQUIRE(madvise(pages, 4 * kPage, MADV_PAGEOUT) == 0 && strcmp(path, "/dev/null") == 0);
}

static void direct_transfers(const char* path) {
  const int disk = open(path, O_RDWR | O_DIRECT);
  char* sent = memset(map(4 * kPage, MAP_PRIVATE), 4, 4 * kPage);
  char* got = map(5 * kPage, MAP_PRIVATE);
  got[0] = 1;
  REQUIRE(madvise(sent, 2 * kPage, MADV_PAGEOUT) == 0 && madvise(got, kPage, MADV_PAGEOUT) == 0);
  REQUIRE(pwrite(disk, sent + 512, 3 * kPage, 0) == 3 * kPage);
  REQUIRE(pread(disk, got + 512, 3 * kPage, 0) == 3 * kPage && got[0] == 1);
  REQUIRE(is_all(got + 512, 3 * kPage, 4) && is_all(got + 512 + 3 * kPage, kPage, 0));
}

#define RUN(call) (call, puts(#call " worked"))

int main(int argument_count, char** arguments) {
  setbuf(stdout, NULL);
  RUN(stacked_signals());
  RUN(interrupted_arithmetic());
  RUN(restarted_calls());
  RUN(faults_on_a_signal_stack());
  RUN(a_handler_that_changes_registers());
  RUN(forks());
  RUN(spawned_and_killed_children());
  RUN(forks_beside_a_thread());
  RUN(robust_locks());
#ifdef __FreeBSD__
  RUN(switched_contexts());
  RUN(held_pages());
  RUN(locked_and_freed_memory());
#else
  RUN(moved_and_discarded_memory());
  RUN(failed_and_locking_calls());
  RUN(huge_pages_and_compaction());
#endif
  RUN(messages());
  RUN(random_bytes());
  RUN(swapped_arguments());
  if (argument_count > 1) RUN(direct_transfers(arguments[1]));
  puts("ghost-honest: all worked");
}
