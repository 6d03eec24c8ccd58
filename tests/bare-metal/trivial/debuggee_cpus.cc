// For the debugger's tests: four CPUs each store their number, by the same instruction.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/report.h"

extern "C" {
u64 last_cpu;
void sign(unsigned cpu);
}

asm(R"(
.text
sign:
  mov [last_cpu], edi
signed_once:
  nop
  ret
)");

void test_main() {
  on_every_cpu(sign);
  power_off();
}
