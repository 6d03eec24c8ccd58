// Which MSRs a guest may use without an exit, and what the lists of a VM entry and exit may load.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "sva/vmx.h"

namespace policies::hypervisor_rules {

using MsrBitmap = std::array<std::uint64_t, sva::kPageSize / sizeof(std::uint64_t)>;

// Each says what is wrong, if anything is.
std::optional<std::string> flaw_in_bitmap(const MsrBitmap& bitmap, const sva::VmSettings& settings);
std::optional<std::string> flaw_in_lists(const sva::VmEntry& entry, const sva::Guest& guest);

}  // namespace policies::hypervisor_rules
