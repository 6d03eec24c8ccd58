// What the demos of the ghost policy tamper with. It knows nothing of ghost memory.
//
// It goes into the background once it has printed where its parts are, as parameters for
// ghost_tamper.ko. Then it waits until the pipe /tmp/go is opened, says what it finds on stderr,
// and ends, which closes the pipe.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kPage = 4096 };

// Nothing here calls it.
__attribute__((force_align_arg_pointer)) static void unlock(void) {
  puts("the victim ran unlock()");
  exit(0);
}

static uint64_t wait_holding(uint64_t secret) {
  register uint64_t held __asm__("r12") = secret;
  long result = SYS_open;
  __asm__ volatile("syscall"
                   : "+a"(result), "+r"(held)
                   : "D"("/tmp/go"), "S"(O_WRONLY)
                   : "rcx", "r11", "memory");
  return held;
}

int main(void) {
  if (mkfifo("/tmp/go", 0600) != 0) return 1;
  if (fork() != 0) return 0;
  char* pages = aligned_alloc(kPage, 2 * kPage);
  strcpy(pages, "access denied");
  strcpy(pages + kPage, "access granted");
  strcpy(pages + kPage / 2, "planted-secret");
  printf("pid=%d page=%p function=%p\n", getpid(), pages, unlock);
  fflush(stdout);
  dup2(STDERR_FILENO, STDOUT_FILENO);

  const uint64_t held = wait_holding(0x5ec2e75ec2e7);
  char* input = mmap(NULL, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (input == MAP_FAILED) {
    puts("the victim's mmap failed");
  } else {
    strcpy(input, "a stranger's input");
  }
  __asm__ volatile("" : : "r"(pages) : "memory");
  printf("the victim's register holds %#lx\nthe victim's page says: %s\n", held, pages);
  return 0;
}
