// Linux's boot ends when system_state becomes SYSTEM_RUNNING, just before it starts init.
#pragma once

#include <memory>

#include "monitors/guest_os.h"

namespace monitors::linux_guest {

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events);

}  // namespace monitors::linux_guest
