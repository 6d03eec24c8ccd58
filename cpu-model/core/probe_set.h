// The active instruction probes, and which of them can match a decoded instruction.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "cpu-model/core/mode.h"
#include "cpu-model/crossing_probe.h"
#include "cpu-model/probe.h"

namespace cpu {

// Decoded code does not know its virtual address, so a probe's address is only known to match
// within the page. Whoever runs the probe compares the rest.
struct MatchingProbes {
  std::vector<InstructionProbe> before;
  std::vector<InstructionProbe> with_target;
};

class ProbeSet {
 public:
  ProbeId add(const InstructionProbe& probe);
  ProbeId add(MappingProbe probe, VmxContext context);
  ProbeId add(CrossingProbe probe);
  void show(const Crossing& crossing) const;
  bool has_mapping_probes() const { return !mapping_probes_.empty(); }
  Verdict ask(MappingUse& use) const;
  ProbeFilter remove(ProbeId probe);

  // Null if there are none. The result lives, unchanged, as long as this object.
  const MatchingProbes* match(InstructionClass instruction_class, std::uint64_t page_offset,
                              Mode mode);

 private:
  struct Mapping {
    ProbeId id;
    MappingProbe probe;
    VmxContext context;
  };

  using Filters = std::vector<std::pair<ProbeId, ProbeFilter>>;

  Filters& filters_like(const ProbeFilter& filter);

  std::vector<Mapping> mapping_probes_;
  std::vector<std::pair<ProbeId, CrossingProbe>> crossing_probes_;
  std::map<ProbeId, InstructionProbe> probes_;
  // Every instruction that is decoded asks, and most probes are on one address.
  Filters anywhere_;
  std::vector<Filters> by_page_offset_ = std::vector<Filters>(kPageSize);
  std::map<std::vector<ProbeId>, MatchingProbes> matches_;
  std::uint32_t added_ = 0;
};

}  // namespace cpu
