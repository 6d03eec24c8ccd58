// Usage: page-edges stack | file | failure
// Does what leaves the policy side-channel unsure which pages the kernel can map.
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { kPage = 4096 };

static char* map(size_t pages, int file) {
  char* first = mmap(NULL, pages * kPage, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  if (first == MAP_FAILED) err(1, "mmap");
  return first;
}

static int descend(int depth) {
  volatile char frame[16 * kPage];
  frame[0] = (char)getppid();
  return depth == 0 ? 0 : descend(depth - 1) + frame[0];
}

static void outgrow_first_limit(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_STACK, &limit) != 0) err(1, "getrlimit");
  limit.rlim_cur = 8 << 20;
  if (setrlimit(RLIMIT_STACK, &limit) != 0) err(1, "setrlimit");
  descend(48);
}

static void use_past_end_of_file(void) {
  const int file = open("/tmp/short", O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, kPage) != 0) err(1, "/tmp/short");
  volatile char* pages = map(4, file);
  pages[0] = 1;
  puts("the file's page is there");
  fflush(stdout);
  pages[2 * kPage] = 1;
}

// The call stops at the hole, when it has changed the first page.
static void protect_in_part(void) {
  char* pages = map(3, -1);
  if (munmap(pages + kPage, kPage) != 0) err(1, "munmap");
  if (mprotect(pages, 3 * kPage, PROT_READ) == 0) errx(1, "mprotect passed a hole");
  *(volatile char*)(pages + 2 * kPage) = *(volatile char*)pages;
}

int main(int count, char** words) {
  const char* edge = count == 2 ? words[1] : "";
  if (strcmp(edge, "stack") == 0) {
    outgrow_first_limit();
  } else if (strcmp(edge, "file") == 0) {
    use_past_end_of_file();
  } else if (strcmp(edge, "failure") == 0) {
    protect_in_part();
  } else {
    errx(2, "usage: page-edges stack | file | failure");
  }
  printf("%s worked\n", edge);
  return 0;
}
