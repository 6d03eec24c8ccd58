// Uses each of libghost's services, and says what came of it.
// Usage: ghost-services [key | heap]
//
// `heap` works malloc hard. Without a word, it also tries to read its own secrets as the kernel
// sees them.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../libghost/ghost.h"

static volatile sig_atomic_t signals;

static void require(int holds, const char* what) {
  if (holds) return;
  printf("FAILED: %s (%s)\n", what, strerror(errno));
  exit(1);
}

static void count_signal(int number) {
  (void)number;
  ++signals;
}

static int is_all(const unsigned char* bytes, size_t size, unsigned char value) {
  return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void show_to_kernel(const char* name, unsigned char* secret) {
  unsigned char seen[16] = {0};
  memset(secret, 0x5a, sizeof seen);
  const int memory = open("/proc/self/mem", O_RDONLY);
  require(memory >= 0, "open /proc/self/mem");
  const ssize_t size = pread(memory, seen, sizeof seen, (off_t)secret);
  close(memory);
  printf("the kernel %s %s\n", size > 0 && is_all(seen, size, 0x5a) ? "reads" : "cannot read",
         name);
  require(is_all(secret, sizeof seen, 0x5a), "the secret stays");
}

static void use_pages(void) {
  unsigned char* pages = allocgm(NULL, 3);
  require(pages != NULL && is_all(pages, 3 * GHOST_PAGE_SIZE, 0), "new pages are zero");
  memset(pages, 1, 3 * GHOST_PAGE_SIZE);
  unsigned char* middle = pages + GHOST_PAGE_SIZE;
  require(allocgm(middle, 1) == NULL && errno == EEXIST, "a used place is refused");
  require(allocgm(middle + 1, 1) == NULL && errno == EINVAL, "part of a page is refused");
  require(allocgm(NULL, 0) == NULL && errno == EINVAL, "no pages are refused");
  require(freegm(middle, 1) == 0 && allocgm(middle, 1) == middle, "a page comes again");
  require(is_all(middle, GHOST_PAGE_SIZE, 0) && is_all(pages, GHOST_PAGE_SIZE, 1), "as zeros");
  show_to_kernel("allocgm's pages", pages);
  require(freegm(pages, 3) == 0, "freegm");
}

static void use_signal(void) {
  require(ghost_permit((void (*)(void))count_signal) == 0, "ghost_permit");
  signal(SIGUSR1, count_signal);
  raise(SIGUSR1);
  require(signals == 1, "a permitted handler runs");
}

static void use_randomness(void) {
  unsigned char first[301] = {0}, second[301] = {0};
  require(ghost_random(first, 300) == 0 && ghost_random(second, 300) == 0, "ghost_random");
  require(memcmp(first + 290, second + 290, 10) != 0 && first[300] == 0, "random bytes differ");
}

// A real program would never print its key.
static void use_key(void) {
  unsigned char* key = allocgm(NULL, 1);
  require(key != NULL, "allocgm");
  if (ghost_get_key(key) != 0) {
    printf("no key: %s\n", strerror(errno));
    return;
  }
  printf("the key is ");
  for (int i = 0; i < GHOST_KEY_SIZE; ++i) printf("%02x", key[i]);
  printf("\n");
}

static void use_heap(void) {
  enum { kSlots = 200, kRounds = 4000 };
  static struct {
    unsigned char* bytes;
    size_t size;
  } slots[kSlots];
  for (unsigned round = 0, seed = 1; round < kRounds; ++round) {
    const int slot = rand_r(&seed) % kSlots;
    const size_t size = 1 + rand_r(&seed) % (1 << rand_r(&seed) % 19);
    const size_t alignment = (size_t)8 << rand_r(&seed) % 12;
    unsigned char* bytes = slots[slot].bytes;
    require(is_all(bytes, slots[slot].size, slot), "a block keeps its bytes");
    if (round % 3 == 0) {
      bytes = realloc(bytes, size);
      require(bytes && is_all(bytes, size < slots[slot].size ? size : slots[slot].size, slot),
              "realloc keeps them");
    } else if (free(bytes), round % 3 == 1) {
      bytes = calloc(size, 1);
      require(bytes && is_all(bytes, size, 0), "calloc clears");
    } else {
      require(
          posix_memalign((void**)&bytes, alignment, size) == 0 && (uintptr_t)bytes % alignment == 0,
          "posix_memalign aligns");
    }
    slots[slot].bytes = memset(bytes, slot, size);
    slots[slot].size = size;
  }
  volatile size_t huge = SIZE_MAX - 8;
  require(malloc(huge) == NULL && calloc(huge, huge) == NULL, "too much is refused");
  printf("the heap works\n");
}

int main(int count, char** words) {
  if (count > 1) {
    strcmp(words[1], "heap") == 0 ? use_heap() : use_key();
    return 0;
  }
  printf("ghost memory is %s\n", ghost_available() ? "available" : "absent");
  use_pages();
  show_to_kernel("malloc's block", malloc(64));
  use_signal();
  use_randomness();
  use_key();
  printf("all services work\n");
  return 0;
}
