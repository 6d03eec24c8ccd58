// How FreeBSD starts, copies and ends threads and address spaces.
#pragma once

#include <memory>

#include "monitors/guest_os.h"
#include "monitors/programs/program_os.h"

namespace monitors::freebsd_guest {

// Throws sva::CannotArm if the kernel lacks a symbol. Both must outlive the result.
std::unique_ptr<ProgramOs> make_program_os(Hardware& hardware, const GuestOs& os);

}  // namespace monitors::freebsd_guest
