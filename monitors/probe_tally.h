// Counts how often probes and watches are called, for benchmarks. A counted probe cannot be
// inlined, so a run that counts is not one to time.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string_view>

#include "cpu-model/crossing_probe.h"
#include "cpu-model/interrupt_probe.h"
#include "cpu-model/probe.h"
#include "emulator/memory/gate.h"

namespace monitors {

// A process holds one machine, and so at most one of these. Make it first, and destroy it last.
class ProbeTally {
 public:
  static constexpr std::array<std::string_view, 8> kKinds = {
      "calls", "returns", "jumps", "other", "accesses", "mappings", "interrupts", "crossings"};
  using Counts = std::array<std::uint64_t, kKinds.size()>;

  ProbeTally();
  ~ProbeTally();
  ProbeTally(const ProbeTally&) = delete;
  ProbeTally& operator=(const ProbeTally&) = delete;

  // Those since it was last called.
  Counts take();

  // While there is no tally, each gives back what it was given.
  static cpu::InstructionProbe counted(cpu::InstructionProbe probe);
  static cpu::MappingProbe counted(cpu::MappingProbe probe);
  static cpu::InterruptProbe counted(cpu::InterruptProbe probe);
  static cpu::CrossingProbe counted(cpu::CrossingProbe probe);
  static emulator::Watcher counted(emulator::Watcher watcher);

 private:
  struct Wrapped {
    cpu::InstructionProbe probe;
    std::uint64_t* count;
  };

  Counts counts_ = {};
  std::deque<Wrapped> wrapped_;
};

}  // namespace monitors
