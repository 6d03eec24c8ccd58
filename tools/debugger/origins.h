// Finds, by replay, the last step that wrote some memory or cleared a bit of a control register.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "emulator/bytes.h"
#include "sva/policy.h"
#include "tools/debugger/timeline.h"

namespace tools::debugger {

struct ControlBit {
  cpu::CpuIndex cpu = 0;
  unsigned register_number = 0;  // 0 or 4
  std::uint64_t mask = 0;
};

struct Origin {
  cpu::Steps position = 0;
  std::optional<unsigned> device = std::nullopt;  // or else the CPU that ran that step
  // Of the bytes or the register in question.
  emulator::Bytes before = {};
  emulator::Bytes after = {};
};

// Writes that were denied do not count, nor do the accessed and dirty bits that page walks set.
struct Question {
  std::variant<sva::PhysicalRange, ControlBit> subject;
  cpu::Steps before = 0;
  std::optional<Origin> answer = std::nullopt;
};

// Works backwards, a checkpoint at a time, and runs no step twice however many questions there are.
void find_origins(Timeline& timeline, std::span<Question> questions);

}  // namespace tools::debugger
