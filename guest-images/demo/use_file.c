// Uses files in the ways that a shell cannot, for the integrity policy's demos, tests and
// benchmark.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { kPage = 4096, kMostThreads = 16, kLongestLabel = 8192 };

static const char kLabel[] = "security.ima";
// mov $4242, %eax; ret
static const unsigned char kMarkerCode[] = {0xb8, 0x92, 0x10, 0x00, 0x00, 0xc3};

typedef int Function(void);

static long must(long result, const char* what) {
  if (result != -1) return result;
  perror(what);
  exit(1);
}

static int must_open(const char* path, int flags) {
  return (int)must(open(path, flags), path);
}

static char* must_map(int file, size_t size, int rights, int flags, const char* what) {
  char* mapping = mmap(NULL, size, rights, flags, file, 0);
  must(mapping == MAP_FAILED ? -1 : 0, what);
  return mapping;
}

static size_t size_of(int file) {
  return must(lseek(file, 0, SEEK_END), "lseek");
}

static void map_block(const char* path, int flags) {
  const int file = must_open(path, flags);
  char* block = must_map(file, kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE, path);
  (void)*(volatile char*)block;
  munmap(block, kPage);
  close(file);
}

static void map(char** words) {
  map_block(words[0], O_RDONLY);
}

static void map_direct(char** words) {
  map_block(words[0], O_RDONLY | O_DIRECT);
}

static void* map_in_thread(void* path) {
  map_block(path, O_RDONLY);
  return NULL;
}

static void ignore(int signal) {
  (void)signal;
}

static void map_together(char** paths) {
  const struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_RESTART};
  const struct itimerval often = {.it_interval.tv_usec = 500, .it_value.tv_usec = 500};
  must(sigaction(SIGALRM, &action, NULL), "sigaction");
  must(setitimer(ITIMER_REAL, &often, NULL), "setitimer");
  pthread_t threads[kMostThreads];
  int count = 0;
  for (; count < kMostThreads && paths[count + 1] != NULL; ++count) {
    errno = pthread_create(&threads[count], NULL, map_in_thread, paths[count + 1]);
    must(errno == 0 ? 0 : -1, "pthread_create");
  }
  map(paths);
  while (count > 0) pthread_join(threads[--count], NULL);
}

// One call covers the first blocks of all the files, which lie side by side.
static void protect(char** paths) {
  size_t size = 0;
  for (char** path = paths; *path != NULL; ++path) size += kPage;
  char* blocks = must_map(-1, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, "mmap");
  for (char* block = blocks; *paths != NULL; ++paths, block += kPage) {
    const int file = must_open(*paths, O_RDONLY);
    must((long)mmap(block, kPage, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0), *paths);
    close(file);
  }
  must(mprotect(blocks, size, PROT_READ | PROT_EXEC), "mprotect");
}

// It never asks for PROT_EXEC, which its personality adds.
static void imply(char** words) {
  const int file = must_open(words[0], O_RDONLY);
  char* block = must_map(file, kPage, PROT_NONE, MAP_PRIVATE, words[0]);
  must(personality(READ_IMPLIES_EXEC), "personality");
  if (mprotect(block, kPage, PROT_READ) != 0) perror("mprotect");
  must_map(file, kPage, PROT_READ, MAP_PRIVATE, "mmap");
}

static void* protect_in_thread(void* paths) {
  protect((char**)paths);
  puts("mprotect came first");
  exit(0);
}

static void protect_aside(char** paths) {
  pthread_t thread = 0;
  errno = pthread_create(&thread, NULL, protect_in_thread, (void*)paths);
  must(errno == 0 ? 0 : -1, "pthread_create");
  usleep(20000);
  must_map(-1, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, "mmap");
  puts("mmap came first");
}

static void flip(char** words) {
  const int file = must_open(words[0], O_RDWR);
  const size_t size = size_of(file);
  char* bytes = must_map(file, size, PROT_READ | PROT_WRITE, MAP_SHARED, words[0]);
  close(file);
  // Having read the page first, tmpfs leaves the file's times as they were.
  bytes[size - 1] = (char)~*(volatile char*)&bytes[size - 1];
}

static void run_from_memory(char** words) {
  const int file = must_open(words[0], O_RDONLY);
  const int copy = (int)must(memfd_create("program", 0), "memfd_create");
  off_t start = 0;
  must(sendfile(copy, file, &start, size_of(file)), "sendfile");
  must(fexecve(copy, words + 1, environ), "fexecve");
}

static void call(const char* code) {
  Function* function = NULL;
  memcpy((void*)&function, (const void*)&code, sizeof function);
  printf("the code returns %d\n", function());
  must(fflush(stdout), "stdout");
}

static int honest_function(void) {
  return 1;
}

// From the linker. The program's code lies as far into its file as into its memory.
extern const char
    __executable_start;  // NOLINT(bugprone-reserved-identifier,cert-dcl*,readability-*)

static void change_after_mapping(char** words) {
  const off_t offset = (off_t)honest_function - (off_t)&__executable_start;
  const int file = must_open(words[0], O_RDONLY);
  const char* copy = must_map(file, size_of(file), PROT_READ | PROT_EXEC, MAP_PRIVATE, words[0]);
  if (words[1] != NULL) call(copy + offset);
  must(pwrite(must_open(words[0], O_WRONLY), kMarkerCode, sizeof kMarkerCode, offset), "pwrite");
  call(copy + offset);
}

static void generate(char** words) {
  (void)words;
  char* code =
      must_map(-1, kPage, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, "mmap");
  memcpy(code, kMarkerCode, sizeof kMarkerCode);
  call(code);
}

static void label(char** words) {
  unsigned char value[kLongestLabel];
  long size = 0;
  if (words[1] == NULL) {
    size = must(getxattr(words[0], kLabel, value, sizeof value), words[0]);
    for (long i = 0; i < size; ++i) printf("%02x", value[i]);
    puts("");
    return;
  }
  for (const char* hex = words[1]; size < kLongestLabel && hex[0] != 0 && hex[1] != 0; hex += 2) {
    value[size++] = strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
  }
  must(setxattr(words[0], kLabel, value, size, 0), words[0]);
}

static void trust(char** words) {
  const int file = must_open(words[0], O_RDONLY);
  const size_t size = size_of(file);
  const char* certificate = must_map(file, size, PROT_READ, MAP_PRIVATE, words[0]);
  const long keyring =
      must(syscall(SYS_add_key, "keyring", "_ima", NULL, 0UL, KEY_SPEC_USER_KEYRING), "keyring");
  must(syscall(SYS_add_key, "asymmetric", "", certificate, size, keyring), "add_key");
}

static const struct {
  const char* name;
  int operands;  // at least
  void (*run)(char**);
  const char* help;
} kWays[] = {
    {"map", 1, map, "FILE: map its first block as code, and read it"},
    {"map-direct", 1, map_direct, "FILE: the same, opened with O_DIRECT"},
    {"map-together", 1, map_together, "FILE...: the same, a thread for each, amid signals"},
    {"protect", 1, protect, "FILE...: map them to read, and then make that executable"},
    {"protect-aside", 1, protect_aside, "FILE: the same in a thread, while another maps memory"},
    {"imply", 1, imply,
     "FILE: make it readable by mprotect and by mmap, where that implies running"},
    {"flip", 1, flip, "FILE: invert its last byte, through a mapping"},
    {"memfd", 2, run_from_memory, "PROGRAM ARG0...: run a copy that is only in memory"},
    {"change", 1, change_after_mapping,
     "COPY [twice]: map a copy of this program, write to its file, and call it (also before)"},
    {"generate", 0, generate, "  call code in anonymous memory"},
    {"label", 1, label, "FILE [HEX]: print or set its security.ima"},
    {"trust", 1, trust, "CERTIFICATE: add its key to IMA's keyring"},
};

int main(int count, char** words) {
  const size_t ways = sizeof kWays / sizeof kWays[0];
  for (size_t i = 0; i < ways; ++i) {
    if (count >= 2 + kWays[i].operands && strcmp(words[1], kWays[i].name) == 0) {
      kWays[i].run(words + 2);
      return 0;
    }
  }
  for (size_t i = 0; i < ways; ++i) printf("use-file %s %s\n", kWays[i].name, kWays[i].help);
  return 2;
}
