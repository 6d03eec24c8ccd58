// Who called whom, from a CPU's registers and its stack. The stack is hostile, and a backtrace has
// at most kMostFrames frames.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "cpu-model/processors.h"
#include "monitors/address_space.h"
#include "monitors/unwind/orc.h"

namespace monitors::unwind {

inline constexpr std::size_t kMostFrames = 64;

struct Frame {
  sva::Virtual address;
  bool is_return_address = false;  // rather than that of an instruction which has yet to run

  // An address within the instruction that the frame stands at.
  sva::Virtual place() const { return is_return_address ? address - 1 : address; }
  bool operator==(const Frame&) const = default;
};

// The table for the code at an address, if it has one.
using FindOrcTable = std::function<std::optional<OrcTable>(sva::Virtual)>;

// Innermost first. Follows ORC tables where they know the code, and frame pointers elsewhere. It
// ends with the instruction in user mode, if any, from which the kernel was entered.
std::vector<Frame> backtrace(const AddressSpace& space, const cpu::Registers& registers,
                             const FindOrcTable& find_table);

}  // namespace monitors::unwind
