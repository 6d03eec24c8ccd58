#include "ghost.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../sva/ghost_abi.h"

_Static_assert(GHOST_KEY_SIZE == SVA_GHOST_KEY_BYTES, "the key's size is part of the ABI");

#define UNANSWERED UINT32_MAX

struct answer {
  uint32_t status;
  uint64_t value;
};

static struct answer ask(uint32_t operation, uint64_t first, uint64_t second) {
  uint32_t eax = SVA_GHOST_LEAF, ebx, ecx = operation, edx = 0;
  __asm__ volatile("cpuid"
                   : "+a"(eax), "=b"(ebx), "+c"(ecx), "+d"(edx)
                   : "D"(first), "S"(second)
                   : "memory");
  return (struct answer){eax == SVA_GHOST_ANSWERED ? ebx : UNANSWERED, (uint64_t)edx << 32 | ecx};
}

static int fail(int error) {
  errno = error;
  return -1;
}

// With nobody to answer there is nothing to be done, which is no failure.
static int result_of(struct answer answer) {
  switch (answer.status) {
    case SVA_GHOST_OK:
    case UNANSWERED:
      return 0;
    case SVA_GHOST_NO_KEY:
      return fail(EACCES);
    case SVA_GHOST_NO_ROOM:
      return fail(ENOMEM);
    case SVA_GHOST_BAD_ARGUMENT:
      return fail(EINVAL);
    default:
      return fail(ENOSYS);
  }
}

static int is_range(const void* address, size_t pages) {
  return (uintptr_t)address % GHOST_PAGE_SIZE == 0 && pages > 0 &&
         pages <= SIZE_MAX / GHOST_PAGE_SIZE;
}

// The preloadable malloc has its own.
__attribute__((weak, visibility("hidden"))) int ghost_is_wanted(void) {
  return 1;
}

// A thread that is older than its process's protection never gets at ghost memory.
__attribute__((constructor(101))) static void become_protected(void) {
  if (ghost_is_wanted()) ask(SVA_GHOST_RANDOM, 0, 0);
}

int ghost_available(void) {
  return ask(SVA_GHOST_PROBE, 0, 0).status == SVA_GHOST_OK;
}

// FreeBSD takes a mere hint lightly.
static void* map_pages(void* address, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANON;
#ifdef MAP_EXCL
  if (address != NULL) flags |= MAP_FIXED | MAP_EXCL;
#endif
  void* memory = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED && (flags & MAP_FIXED) != 0 && errno == ENOMEM) errno = EEXIST;
  return memory;
}

void* allocgm(void* address, size_t pages) {
  if (!is_range(address, pages)) {
    errno = EINVAL;
    return NULL;
  }
  // The process must be a protected one before it believes mmap, even in an earlier constructor.
  ask(SVA_GHOST_RANDOM, 0, 0);
  const size_t size = pages * GHOST_PAGE_SIZE;
  void* memory = map_pages(address, size);
  if (memory == MAP_FAILED) return NULL;
  if (address != NULL && memory != address) {
    errno = EEXIST;
  } else if (result_of(ask(SVA_GHOST_ALLOCATE, (uintptr_t)memory, size)) == 0) {
    return memory;
  }
  munmap(memory, size);
  return NULL;
}

int freegm(void* address, size_t pages) {
  if (address == NULL || !is_range(address, pages)) return fail(EINVAL);
  const size_t size = pages * GHOST_PAGE_SIZE;
  if (result_of(ask(SVA_GHOST_FREE, (uintptr_t)address, size)) != 0) return -1;
  return munmap(address, size);
}

int ghost_permit(void (*function)(void)) {
  return result_of(ask(SVA_GHOST_PERMIT, (uintptr_t)function, 0));
}

// Each word goes from its register straight to the caller's memory: the stack may not be ghost.
int ghost_get_key(unsigned char key[GHOST_KEY_SIZE]) {
  for (size_t offset = 0; offset < GHOST_KEY_SIZE; offset += sizeof(uint64_t)) {
    const struct answer answer = ask(SVA_GHOST_KEY, offset, 0);
    if (answer.status == UNANSWERED) return fail(ENOSYS);
    if (answer.status != SVA_GHOST_OK) return result_of(answer);
    memcpy(key + offset, &answer.value, sizeof answer.value);
  }
  return 0;
}

int ghost_random(void* buffer, size_t size) {
  enum { kMostEntropy = 256 };
  unsigned char* next = buffer;
  while (size > 0) {
    struct answer answer = ask(SVA_GHOST_RANDOM, 0, 0);
    if (answer.status == UNANSWERED) {
      const size_t part = size < kMostEntropy ? size : kMostEntropy;
      if (getentropy(next, part) != 0) return -1;
      next += part;
      size -= part;
    } else if (answer.status != SVA_GHOST_OK) {
      return result_of(answer);
    } else {
      for (size_t i = 0; i < sizeof answer.value && size > 0; ++i, --size, answer.value >>= 8) {
        *next++ = (unsigned char)answer.value;
      }
    }
  }
  return 0;
}
