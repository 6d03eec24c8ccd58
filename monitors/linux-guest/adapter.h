// The adapter for x86-64 Linux. It needs no profile, debug package or agent: when the kernel points
// the LSTAR register at its system-call entry, early in boot, kallsyms and BTF are found in the
// memory after that address. Boot is over when system_state becomes SYSTEM_RUNNING.
#pragma once

#include <memory>

#include "monitors/guest_os.h"
#include "monitors/hardware.h"

namespace monitors::linux_guest {

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, GuestEvents events, Patching patching);

}  // namespace monitors::linux_guest
