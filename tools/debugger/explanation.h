// Says what happened at a violation, or what is at an address, and which earlier step is behind it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "emulator/store/log_reader.h"
#include "tools/debugger/document.h"
#include "tools/run/replay.h"

namespace tools::debugger {

// What must hold, or empty for a rule that this program does not know.
std::string rule_sentence(const emulator::store::Violation& violation);

struct Explanations {
  std::vector<Document> documents;  // one for each violation
  std::string why_not_replayed;     // if they hold only what the log says
};

// The violations belong to one run. It is replayed up to the last of them, and searched backwards
// once for them all.
Explanations explain_violations(const ReplayOptions& options,
                                std::span<const emulator::store::LoggedViolation> violations);

struct AddressQuery {
  std::string address;                    // as GuestView::resolve takes it, or else empty
  std::optional<std::uint64_t> physical;  // in its place
  std::uint64_t size = 8;
  std::optional<cpu::Steps> at;  // or else the end of the run
};

Document explain_address(const ReplayOptions& options, const AddressQuery& query);

}  // namespace tools::debugger
