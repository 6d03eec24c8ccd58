#pragma once

#include "sva/channels.h"

namespace monitors::linux_guest::calls {

// They need Linux 5.14 or later.
const sva::PagingCalls& paging_calls();

}  // namespace monitors::linux_guest::calls
