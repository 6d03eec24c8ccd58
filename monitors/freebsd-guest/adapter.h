// FreeBSD's boot ends when process 1 enters start_init, just before it mounts the root.
#pragma once

#include <memory>

#include "monitors/guest_os.h"

namespace monitors::freebsd_guest {

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events);

}  // namespace monitors::freebsd_guest
