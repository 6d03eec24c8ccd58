#pragma once

#include <span>
#include <string>

#include "tools/usage/usage.h"

namespace tools {

// sva-emu(1), in roff. The first usage is that of running a guest.
std::string man_page(std::span<const Usage> usages);

}  // namespace tools
