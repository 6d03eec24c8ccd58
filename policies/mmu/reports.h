// What the parts of the mmu policy share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "sva/policy.h"
#include "sva/text.h"

namespace policies::mmu_rules {

// Calls `arming`. If the guest lacks what that needs, the rules are left unarmed. Says which it
// was.
bool try_arming(sva::Context& context, std::initializer_list<std::string_view> rules,
                const std::function<void()>& arming);

using sva::in_hex;
using sva::place;

// Reports "write of 90 90 to <target>", and says so if it came through an alias or from a device.
// `address` is where the kernel itself keeps the bytes.
sva::Verdict deny_write(sva::Context& context, std::string_view rule,
                        const sva::MemoryAccess& write, sva::Virtual address,
                        std::string_view target);

}  // namespace policies::mmu_rules
