// Random instructions in user mode, which can do the kernel no harm.
#include "tests/bare-metal/library/report.h"
#include "tests/fuzz/storms/random_code.h"

void test_main() {
  set_up_arena();
  for (int round = 0; round < 100; ++round) run_random_code(/*privileged=*/false);
}
