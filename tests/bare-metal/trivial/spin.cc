// Says "spinning" and never ends.
#include "tests/bare-metal/library/report.h"

void test_main() {
  print("spinning\n");
  for (;;) asm volatile("nop");
}
