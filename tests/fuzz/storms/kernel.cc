// Random instructions in ring 0, with devices among their operands. Many such runs wreck the guest.
#include "tests/bare-metal/library/report.h"
#include "tests/fuzz/storms/random_code.h"

void test_main() {
  set_up_arena();
  for (int round = 0; round < 100; ++round) run_random_code(/*privileged=*/true);
}
