// Says "ready", then sends back each byte that it gets, until Ctrl-D (0x04) powers it off.
#include "tests/bare-metal/library/report.h"

void test_main() {
  print("ready\n");
  for (char letter = get(); letter != '\x04'; letter = get()) put(letter);
  power_off();
}
