// How Linux starts, copies and ends threads and address spaces.
#pragma once

#include <memory>

#include "monitors/guest_os.h"
#include "monitors/linux-guest/tasks.h"
#include "monitors/programs/program_os.h"

namespace monitors::linux_guest {

// With page-table isolation built in, each root takes two pages, and user mode has the second.
bool has_paired_roots(const Kernel& kernel);

// Throws sva::CannotArm if the kernel lacks its types. All three must outlive the result.
std::unique_ptr<ProgramOs> make_program_os(Hardware& hardware, const GuestOs& os,
                                           const Tasks& tasks);

}  // namespace monitors::linux_guest
