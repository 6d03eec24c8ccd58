// Says "faulting" and raises an exception with no interrupt table.
#include "tests/bare-metal/library/report.h"

void test_main() {
  print("faulting\n");
  const TablePointer empty = {0, 0};
  asm volatile("lidt [%0]; ud2" : : "r"(&empty) : "memory");
}
