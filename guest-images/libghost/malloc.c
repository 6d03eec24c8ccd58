// A malloc to preload, whose heap is ghost memory if GHOSTING is set to anything but 0 or nothing.
// The C library's own cannot be told where to get its pages.
//
// Small blocks come in four sizes to each doubling, and are kept for reuse. Large ones have pages
// to themselves.
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "ghost.h"

enum {
  kAlignment = 16,
  kLargestSmall = 128 << 10,
  kClasses = 48,
  kArenaSize = 1 << 20,
};

// Just before the caller's bytes.
struct header {
  size_t size;    // of the whole block
  size_t offset;  // of the caller's bytes in it
};

struct free_block {
  struct free_block* next;
};

static struct free_block* free_blocks[kClasses];
static char* arena;
static size_t arena_left;
// Not a mutex, since FreeBSD's calls malloc.
static atomic_flag busy = ATOMIC_FLAG_INIT;

static void lock(void) {
  while (atomic_flag_test_and_set_explicit(&busy, memory_order_acquire)) sched_yield();
}

static void unlock(void) {
  atomic_flag_clear_explicit(&busy, memory_order_release);
}

// Decided once, so that pages go back the way they came.
__attribute__((visibility("hidden"))) int ghost_is_wanted(void) {
  static atomic_int choice = -1;
  if (choice < 0) {
    const char* value = getenv("GHOSTING");
    choice = value != NULL && *value != '\0' && strcmp(value, "0") != 0;
  }
  return choice;
}

__attribute__((constructor)) static void start(void) {
  pthread_atfork(lock, unlock, unlock);
}

static void* get_pages(size_t size) {
  if (ghost_is_wanted()) return allocgm(NULL, size / GHOST_PAGE_SIZE);
  void* pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

static void put_pages(void* pages, size_t size) {
  const int error = errno;
  if (ghost_is_wanted()) {
    freegm(pages, size / GHOST_PAGE_SIZE);
  } else {
    munmap(pages, size);
  }
  errno = error;
}

static size_t round_up(size_t value, size_t power_of_two) {
  return (value + power_of_two - 1) & ~(power_of_two - 1);
}

// The sizes of a class are multiples of 1 << this.
static unsigned step_bits(size_t size) {
  return size <= 128 ? 4 : 61 - (unsigned)__builtin_clzl(size - 1);
}

static struct free_block** list_for(size_t size) {
  const unsigned bits = step_bits(size);
  return &free_blocks[(bits - 4) * 4 + (size >> bits) - 1];
}

static char* get_small(size_t size) {
  struct free_block** list = list_for(size);
  lock();
  char* block = (char*)*list;
  if (block != NULL) {
    *list = (*list)->next;
  } else {
    if (arena_left < size) {
      arena = get_pages(kArenaSize);
      arena_left = arena == NULL ? 0 : kArenaSize;
    }
    if (arena_left >= size) {
      block = arena;
      arena += size;
      arena_left -= size;
    }
  }
  unlock();
  return block;
}

static struct header* header_of(void* memory) {
  return (struct header*)memory - 1;
}

static void* allocate(size_t alignment, size_t wanted) {
  if (alignment < kAlignment) alignment = kAlignment;
  size_t size = wanted + alignment;
  char* block = NULL;
  if (wanted <= PTRDIFF_MAX / 2 && alignment <= PTRDIFF_MAX / 2) {
    size = round_up(size, size > kLargestSmall ? GHOST_PAGE_SIZE : (size_t)1 << step_bits(size));
    block = size > kLargestSmall ? get_pages(size) : get_small(size);
  }
  if (block == NULL) {
    errno = ENOMEM;
    return NULL;
  }
  const size_t offset =
      round_up((uintptr_t)block + sizeof(struct header), alignment) - (uintptr_t)block;
  *header_of(block + offset) = (struct header){size, offset};
  return block + offset;
}

void* malloc(size_t size) {
  return allocate(kAlignment, size);
}

void free(void* memory) {
  if (memory == NULL) return;
  const struct header header = *header_of(memory);
  struct free_block* block = (void*)((char*)memory - header.offset);
  if (header.size > kLargestSmall) {
    put_pages(block, header.size);
    return;
  }
  struct free_block** list = list_for(header.size);
  lock();
  block->next = *list;
  *list = block;
  unlock();
}

size_t malloc_usable_size(void* memory) {
  return memory == NULL ? 0 : header_of(memory)->size - header_of(memory)->offset;
}

void* calloc(size_t count, size_t size) {
  size_t total;
  void* memory =
      allocate(kAlignment, __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total);
  if (memory != NULL && header_of(memory)->size <= kLargestSmall) memset(memory, 0, total);
  return memory;
}

void* realloc(void* memory, size_t size) {
  const size_t room = malloc_usable_size(memory);
  if (memory != NULL && size <= room && size >= room / 2) return memory;
  // A block that grows a little at a time must not be copied each time.
  void* moved =
      allocate(kAlignment, size > room && size - room < room / 4 ? room + room / 4 : size);
  if (moved != NULL && memory != NULL) {
    memcpy(moved, memory, size < room ? size : room);
    free(memory);
  }
  return moved;
}

void* aligned_alloc(size_t alignment, size_t size) {
  if (__builtin_popcountl(alignment) == 1) return allocate(alignment, size);
  errno = EINVAL;
  return NULL;
}

int posix_memalign(void** result, size_t alignment, size_t size) {
  if (alignment < sizeof(void*)) return EINVAL;
  void* memory = aligned_alloc(alignment, size);
  if (memory == NULL) return errno;
  *result = memory;
  return 0;
}

void* memalign(size_t alignment, size_t size) {
  return aligned_alloc(alignment, size);
}

void* valloc(size_t size) {
  return allocate(GHOST_PAGE_SIZE, size);
}

void* pvalloc(size_t size) {
  return allocate(GHOST_PAGE_SIZE, size > PTRDIFF_MAX ? size : round_up(size, GHOST_PAGE_SIZE));
}
