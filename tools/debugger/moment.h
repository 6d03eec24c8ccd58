// Takes a replay to just before one instruction, and tells how its CPU got there.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tools/debugger/guest_view.h"
#include "tools/debugger/timeline.h"

namespace tools::debugger {

struct Executed {
  Disassembled instruction;
  std::optional<std::uint64_t> operand_value;  // the eight bytes at its operand, before it ran
};

struct Moment {
  cpu::CpuIndex cpu = 0;
  std::vector<Executed> earlier;  // the last that this CPU ran, oldest first
};

// Calls `look` once, with the guest standing there.
void visit(Timeline& timeline, const GuestView& guest, cpu::Steps position,
           const std::function<void(const Moment&)>& look);

}  // namespace tools::debugger
