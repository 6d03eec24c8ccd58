// How compiled code is entered and how it leaves.
//
// A region never returns: it writes the guest's registers back and jumps to `leave_region`, which
// may jump on to another. So no frame of compiled code is on the stack when an instruction
// that was not inlined runs, or when regions are freed.
#pragma once

#include <cstdint>

namespace cpu {

class Cpu;
struct Region;

enum class Resume : std::uint8_t { kAnyhow, kInterpreting };

// With no callee-saved registers, going from one region to the next pushes and pops nothing.
#define SVA_REGION_ABI __attribute__((preserve_none))

// Addresses inside a region are offsets from its base, the start of its first block, so the same
// code runs wherever the guest maps it.
struct EntryPoint {
  std::uint16_t index = 0;
  std::uint16_t steps = 0;  // the most that can run before the region next looks at the deadline
  std::int32_t offset = 0;
};

using RegionCode = Resume(SVA_REGION_ABI*)(Cpu* cpu, std::uint64_t entry_point);

struct RegionEntry {
  RegionCode code = nullptr;
  EntryPoint point;

  explicit operator bool() const { return code != nullptr; }
};

// What a region leaves in Cpu::region_exit. The rest of each exit is shared, so it carries the
// constant parts of RIP and of the step count, for `leave_region` to add.
struct Exit {
  static constexpr std::uint16_t kChain = 0;      // go on at RIP
  static constexpr std::uint16_t kSide = 1;       // the interpreter must do the instruction at RIP
  static constexpr std::uint16_t kDeadline = 2;   // the same, because too few steps are left
  static constexpr std::uint16_t kFirstCall = 3;  // and up: run Region::calls[kind - kFirstCall]

  std::int32_t offset = 0;
  std::uint16_t steps = 0;
  std::uint16_t kind = kChain;
};

}  // namespace cpu
