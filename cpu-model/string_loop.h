// Lets a string instruction keep its bulk form under a probe of loads or stores. The probe is
// inlined into a loop over the elements, which stops where it would call out or deny. Up to there
// it has seen nothing but its event and its own state, so the copying can wait until afterwards.
#pragma once

#include <cstdint>
#include <string_view>

#include "cpu-model/probe.h"

namespace llvm {
class Function;
}

namespace cpu {

// Shows the probe up to `count` elements, the first as in `event`. Gives how many it allowed; it
// has not yet seen the next. RSI moves by `source_step` for each.
using StringLoop = std::uint64_t (*)(void* state, const ProbeEvent* event, std::uint64_t count,
                                     std::uint64_t source_step);

// Follows the probe's own symbol.
inline constexpr std::string_view kStringLoopSuffix = ".string";

// To the probe's module, unless the probe can store and only then find that it must stop.
void add_string_loop(llvm::Function& probe);

}  // namespace cpu
