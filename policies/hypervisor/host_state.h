// A VM entry must be like a call: its exit comes back to the hypervisor's own handler, on the same
// stack and in the same surroundings.
#pragma once

#include <optional>
#include <string>

#include "sva/vmx.h"

namespace policies::hypervisor_rules {

// Each says what is wrong, if anything is.
std::optional<std::string> flaw_in_host_state(const sva::VmEntry& entry, const sva::Guest& guest,
                                              const sva::Vmx& vmx);
std::optional<std::string> flaw_in_efer(std::uint64_t now, std::uint64_t after_exit);

}  // namespace policies::hypervisor_rules
