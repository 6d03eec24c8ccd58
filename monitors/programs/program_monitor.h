// The other side of sva::Programs.
#pragma once

#include <memory>

#include "monitors/guest_os.h"
#include "monitors/hooks.h"
#include "monitors/programs/program_os.h"
#include "monitors/programs/protection.h"
#include "sva/programs.h"

namespace monitors {

// All three must outlive the result. May throw sva::CannotArm.
std::unique_ptr<sva::Programs> monitor_programs(Hardware& hardware, GuestOs& os,
                                                Protection& protection);

}  // namespace monitors
