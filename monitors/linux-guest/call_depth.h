// Call-depth tracking (retbleed=stuff): a direct call goes to one instruction that counts it, which
// the kernel copies into the padding before the function when some code first calls it.
#pragma once

#include "monitors/guest_os.h"

namespace monitors::linux_guest {

// Does nothing for a kernel without it.
void allow_call_depth_counters(GuestOs& os);

}  // namespace monitors::linux_guest
