// Probes that are compiled twice, natively and to bitcode, as a policy's are.
#pragma once

#include <cstdint>

#include "cpu-model/probe.h"

namespace cpu::test {

// Appears nowhere else, so finding it in IR is finding the body of `mix_in`.
inline constexpr std::uint64_t kMixingConstant = 0x5eed5eed5eed5eed;

struct Tally {
  std::uint64_t calls = 0;
  std::uint64_t mixed = 0;
  bool operator==(const Tally&) const = default;
};

// Folds every part of the event into a Tally.
Verdict mix_in(void* tally, const ProbeEvent* event);

struct Guard {
  std::uint64_t forbidden_rcx = 0;
  Verdict verdict = Verdict::kFault;
  void (*report)(const ProbeEvent& event) = nullptr;
};

// Reports and gives the Guard's verdict when RCX has one value, and otherwise allows.
Verdict guard(void* guard, const ProbeEvent* event);
// Counts in a Tally, and only then sometimes calls what compiled code cannot inline.
Verdict count_then_call(void* tally, const ProbeEvent* event);

}  // namespace cpu::test
