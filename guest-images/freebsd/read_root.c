// A test stimulus: maps the kernel's top-level page table from /dev/mem, and reads one entry.
#include "program.h"

enum { kLookUp = 1, kReadable = 1, kShared = 1, kImageEntry = 511, kPresent = 1 };

int main(int count, char** arguments) {
  (void)count, (void)arguments;
  struct {
    long size;
    const char* name;
    long address, symbol_size;
  } symbol = {.size = sizeof symbol, .name = "KPML4phys"};
  long root = 0;
  const long kernel = CALL(kOpen, (long)"/dev/kmem");
  CALL(kKldsym, 0, kLookUp, (long)&symbol);
  CALL(kLseek, kernel, symbol.address);
  CALL(kRead, kernel, (long)&root, sizeof root);
  const long table =
      CALL(kMmap, 0, kPageSize, kReadable, kShared, CALL(kOpen, (long)"/dev/mem"), root);
  if (root == 0 || table < 0) {
    say("the table could not be mapped\n");
    return 1;
  }
  return (((volatile uint64_t*)table)[kImageEntry] & kPresent) != 0 ? 0 : 1;
}
