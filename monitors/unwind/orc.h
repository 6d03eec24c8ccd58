// Linux's ORC tables, read where the kernel keeps them. For each range of instructions they say how
// to find the caller's frame. They are hostile: they can falsify a backtrace, and nothing more.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu-model/processors.h"
#include "monitors/address_space.h"

namespace monitors::unwind {

struct OrcRule {
  enum class Kind : std::uint8_t {
    kUnknown,
    kEndOfStack,
    kCall,            // the frame address is just above a return address
    kSavedRegisters,  // it is that of a struct pt_regs
    kInterrupt,       // it is that of the RIP, CS, RFLAGS and RSP that the processor pushed
  };
  // Where the caller's RBP is kept.
  enum class Saved : std::uint8_t { kUnchanged, kByFrameAddress, kByRbp };

  Kind kind = Kind::kUnknown;
  // The frame address is base + offset, or with `indirect` it is *(base + offset) + added.
  cpu::Register base = cpu::kRsp;
  std::int16_t offset = 0;
  bool indirect = false;
  std::int16_t added = 0;
  Saved rbp = Saved::kUnchanged;
  std::int16_t rbp_offset = 0;
};

// Offsets from the frame address.
struct CallerSlots {
  std::int64_t rip = 0;
  std::optional<std::int64_t> rsp = std::nullopt;  // or else RSP is the frame address itself
  std::optional<std::int64_t> rbp = std::nullopt;
};
// For the three kinds that have a caller.
CallerSlots caller_slots(const OrcRule& rule);

struct OrcTable {
  // Linux 6.4 renumbered the kinds.
  enum class Layout : std::uint8_t { kOriginal, kRenumbered };

  struct Row {
    sva::Virtual first;
    OrcRule rule;
  };

  std::optional<OrcRule> rule_at(const AddressSpace& space, sva::Virtual address) const;
  // Empty if the table cannot be read.
  std::vector<Row> rows(const AddressSpace& space) const;

  sva::Virtual addresses;  // sorted, each relative to its own place
  sva::Virtual entries;
  std::uint64_t count = 0;
  Layout layout = Layout::kOriginal;
};

inline constexpr std::uint64_t kOrcAddressSize = 4;

}  // namespace monitors::unwind
