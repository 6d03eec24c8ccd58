// The system calls of x86-64 Linux whose use of memory is known.
#pragma once

#include <cstdint>

#include "monitors/programs/call_table.h"

namespace monitors::linux_guest::calls {

// Null if there is none.
const monitors::calls::Row* row_for(std::uint32_t number);

}  // namespace monitors::linux_guest::calls
