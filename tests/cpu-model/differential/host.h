// Runs random programs on the real CPU, as ordinary code of this process.
#pragma once

#include "tests/cpu-model/differential/arena.h"

namespace differential {

// Whether the host has every extension that the programs use.
bool host_can_run_programs();
Arena run_on_host(const Arena& arena);

}  // namespace differential
