// Xen's boot ends when it enters init_done, just before it lets dom0 run.
#pragma once

#include <memory>

#include "monitors/guest_os.h"

namespace monitors::xen_guest {

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events);

}  // namespace monitors::xen_guest
