// Says "hello" and powers off.
#include "tests/bare-metal/library/report.h"

void test_main() {
  print("hello\n");
  power_off();
}
