// The active instruction probes, and which of them can match a decoded instruction.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "cpu-model/core/memory_operand.h"
#include "cpu-model/core/mode.h"
#include "cpu-model/crossing_probe.h"
#include "cpu-model/probe.h"
#include "cpu-model/string_loop.h"
#include "cpu-model/vmx_port.h"

namespace cpu {

// Decoded code does not know its virtual address. So a probe's address is only known to match
// within the page, in a frame that has run as its page. Whoever runs it compares the rest.
struct MatchingProbes {
  std::vector<InstructionProbe> before;
  std::vector<InstructionProbe> on_access;
  std::vector<MemoryOperand> operands;  // one for each of those
  std::vector<InstructionProbe> with_target;
  StringLoop string_loop = nullptr;  // if `on_access` is one probe, which has one
  // A hash of all but the probes' state and addresses, which is the same in every process.
  std::uint64_t identity = 0;

  bool all_have_cues() const {
    return on_access.empty() && with_target.empty() &&
           std::ranges::none_of(before, [](const auto& probe) { return probe.cues.empty(); });
  }
  // In the order in which they run.
  auto lists() const { return std::array{&before, &on_access, &with_target}; }
};

inline InstructionClass class_of(MemoryOperand operand) {
  return operand.is_store != 0 ? InstructionClass::kStore : InstructionClass::kLoad;
}

inline bool is_on_access(const ProbeFilter& filter) {
  return filter.instruction_class == InstructionClass::kLoad ||
         filter.instruction_class == InstructionClass::kStore;
}

class ProbeSet {
 public:
  ProbeId add(const InstructionProbe& probe);
  ProbeId add(MappingProbe probe, VmxContext context);
  ProbeId add(CrossingProbe probe);
  ProbeId add(GuestWalkProbe probe);
  void show(const Crossing& crossing) const;
  bool allows(const GuestWalkStep& step) const;
  bool must_ask(bool by_user, Access access, Physical frame) const {
    if (!by_user || access != Access::kFetch) return sees_every_use_;
    if (allowed_frames_ == nullptr) return !mapping_probes_.empty();
    return frame.page_number() >= allowed_frames_->size() ||
           !(*allowed_frames_)[frame.page_number()];
  }
  Verdict ask(MappingUse& use);
  std::uint64_t uses_shown() const { return uses_shown_; }
  ProbeFilter remove(ProbeId probe);

  // True if it is news that the page has a probe. Each fetch from it must then reach `note_fetch`,
  // so the fast paths have to go.
  bool note_page(Virtual address);
  // True if the code that was decoded from the frame lacks that page's probes.
  bool note_fetch(Virtual page, Physical frame) {
    return probed_pages_[page.page_number() % kPageBuckets] && note_frame(page, frame);
  }

  // Whether code that is decoded from the frame gets the probes of that page.
  bool has_run_as(Physical frame, Virtual page) const;
  bool has_probe_on_address(Physical address) const;

  // Null if there are none. The result lives, unchanged, as long as this object.
  const MatchingProbes* match(InstructionClass instruction_class,
                              std::span<const std::byte> instruction, Physical address, Mode mode);

 private:
  struct Mapping {
    ProbeId id;
    MappingProbe probe;
    VmxContext context;
  };

  struct Symbol {
    std::uint64_t identity = 0;
    StringLoop string_loop = nullptr;
  };

  using Filters = std::vector<std::pair<ProbeId, ProbeFilter>>;
  // The operand is for a probe of loads or stores.
  using Match = std::pair<MemoryOperand, ProbeId>;

  static constexpr std::uint64_t kPageBuckets = 1U << 18;
  static constexpr std::uint64_t kFrames = 1U << 24;  // those beyond count as probed

  Filters& filters_like(const ProbeFilter& filter);
  MatchingProbes gather(const std::vector<Match>& matches);
  const Symbol& symbol_of(InstructionProbe::Function function);
  bool note_frame(Virtual page, Physical frame);
  void note_mapping_probes();

  std::vector<Mapping> mapping_probes_;
  bool sees_every_use_ = false;                        // one of those is no UserFetchProbe
  const std::vector<bool>* allowed_frames_ = nullptr;  // of a UserFetchProbe that is the only one
  std::vector<std::pair<ProbeId, CrossingProbe>> crossing_probes_;
  std::vector<std::pair<ProbeId, GuestWalkProbe>> walk_probes_;
  std::map<ProbeId, InstructionProbe> probes_;
  // Every instruction that is decoded asks, and most probes are on one address.
  Filters anywhere_;
  std::vector<Filters> by_page_offset_ = std::vector<Filters>(kPageSize);
  std::vector<bool> probed_pages_ = std::vector<bool>(kPageBuckets);
  std::vector<bool> probed_frames_ = std::vector<bool>(kFrames);
  // Of those, the ones that have run as just one such page. The others may be any.
  llvm::DenseMap<std::uint64_t, Virtual> sole_pages_;
  std::map<std::vector<Match>, MatchingProbes> matches_;
  std::map<InstructionProbe::Function, Symbol> symbols_;
  std::uint32_t added_ = 0;
  std::uint64_t uses_shown_ = 0;
};

}  // namespace cpu
