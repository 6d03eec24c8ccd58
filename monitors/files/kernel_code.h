// Reads facts off the instructions of a kernel's functions. Each throws sva::CannotArm if the
// kernel has no such function.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "monitors/guest_os.h"

namespace monitors {

inline constexpr std::array kArgumentRegisters = {sva::kRdi, sva::kRsi, sva::kRdx,
                                                  sva::kRcx, sva::kR8,  sva::kR9};

struct DirectCall {
  sva::Virtual call;
  sva::Virtual next;
};

std::vector<DirectCall> calls_of(const GuestOs& os, std::string_view callee,
                                 std::string_view caller);
// The instructions after those. Throws sva::CannotArm if there are none.
std::vector<sva::Virtual> returns_from(const GuestOs& os, std::string_view callee,
                                       std::string_view caller);

// Whether it has an operand in memory this far from a register other than the stack's two.
bool uses_offset(const GuestOs& os, std::string_view function, std::uint64_t offset);

// A call through a register that carries no argument, and a way out of the same function.
struct IndirectCall {
  sva::Virtual call;
  sva::Virtual next;
  sva::Register target;
  sva::Virtual exit;
};

std::optional<IndirectCall> indirect_call_in(const GuestOs& os, std::string_view function);

}  // namespace monitors
