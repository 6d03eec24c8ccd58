// Makes the bitcode of a user's policy fit to be loaded beside this program and other policies.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

namespace cpu {

// Exports all that the module defines, under names that end in `suffix`. The JIT then finds any
// probe by its symbol, and two policies may use the same names. Adds each probe's
// StringLoop. Empty if the bitcode is not our LLVM's.
std::vector<std::byte> with_own_symbols(std::span<const std::byte> bitcode,
                                        std::string_view suffix);

}  // namespace cpu
