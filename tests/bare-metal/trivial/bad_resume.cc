// Spoils the saved state in system-management mode, which makes Bochs panic at RSM.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

SNIPPET(spoil_state, R"(
  .code16
  mov edi, 0x3fe00
  mov ecx, 0x200
  mov al, 0xff
  rep stosb es:[edi], al
  rsm
  .code64)");

void test_main() {
  copy(kSmiHandler, spoil_state, spoil_state_end);
  send_interrupt(0, kSmi);
}
