// The other side of sva::Channels.
#pragma once

#include <memory>

#include "monitors/guest_os.h"
#include "monitors/hardware.h"
#include "sva/channels.h"

namespace monitors {

// Both must outlive the result. May throw sva::CannotArm.
std::unique_ptr<sva::Channels> monitor_channels(Hardware& hardware, GuestOs& os);

}  // namespace monitors
