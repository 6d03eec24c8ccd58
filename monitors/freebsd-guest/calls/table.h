// The system calls of amd64 FreeBSD whose use of memory is known.
#pragma once

#include <cstdint>

#include "monitors/programs/call_table.h"

namespace monitors::freebsd_guest::calls {

// Null if there is none.
const monitors::calls::Row* row_for(std::uint32_t number);

}  // namespace monitors::freebsd_guest::calls
