// What to ask of the past about a violation: which entry, bit or pointer let the instruction do it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "emulator/store/records.h"
#include "tools/debugger/moment.h"
#include "tools/debugger/origins.h"

namespace tools::debugger {

struct Cause {
  enum class Kind : std::uint8_t { kBytes, kPointer, kPageEntry, kControlBit };

  Kind kind;
  std::string subject;  // starts a sentence: "The PTE at 0x1000"
  Question question;
  PageEntry entry = {};  // for kPageEntry
};

// With the guest standing just before the violation.
std::vector<Cause> causes_of(const emulator::store::Violation& violation, const GuestView& guest,
                             const Moment& moment);

}  // namespace tools::debugger
