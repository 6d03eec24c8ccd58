// Ghost memory, keys and trusted randomness for programs on Linux and FreeBSD, from the `ghost`
// policy of sva-emu. Where that is absent, the same program runs in ordinary memory.
//
// Under the policy, a program that links this is a protected one from before main. Failures set
// errno.
#ifndef LIBGHOST_GHOST_H
#define LIBGHOST_GHOST_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GHOST_PAGE_SIZE 4096
#define GHOST_KEY_SIZE 32

// 1 if the policy answers, else 0.
int ghost_available(void);

// Maps zeroed pages of ghost memory, at `address` or, if that is NULL, anywhere. NULL on failure,
// with EEXIST if something is there already.
void* allocgm(void* address, size_t pages);
// Gives back any of those pages. 0 or -1.
int freegm(void* address, size_t pages);

// Lets a function run as a signal handler. 0 or -1.
int ghost_permit(void (*function)(void));

// Copies the application key, which belongs in ghost memory. -1 with ENOSYS if the policy is
// absent, or with EACCES if the program is not verified.
int ghost_get_key(unsigned char key[GHOST_KEY_SIZE]);

// Random bytes that the kernel can neither see nor choose; without the policy, the kernel's own.
// 0 or -1.
int ghost_random(void* buffer, size_t size);

#ifdef __cplusplus
}
#endif

#endif
