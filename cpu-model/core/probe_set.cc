#include "cpu-model/core/probe_set.h"

#include <algorithm>

namespace cpu {
namespace {

bool can_match(const ProbeFilter& filter, InstructionClass instruction_class, Mode mode) {
  return filter.instruction_class.value_or(instruction_class) == instruction_class &&
         filter.privilege != (mode.user() ? Privilege::kKernel : Privilege::kUser) &&
         filter.context != (mode.vmx_guest() ? VmxContext::kRoot : VmxContext::kGuest);
}

bool wants_target(const ProbeFilter& filter) {
  return (filter.instruction_class >= InstructionClass::kCall &&
          filter.instruction_class <= InstructionClass::kReturn) ||
         filter.instruction_class == InstructionClass::kInterruptTableLoad;
}

}  // namespace

ProbeId ProbeSet::add(const InstructionProbe& probe) {
  const ProbeId id = probes_.emplace(static_cast<ProbeId>(added_++), probe).first->first;
  filters_like(probe.filter).emplace_back(id, probe.filter);
  return id;
}

ProbeSet::Filters& ProbeSet::filters_like(const ProbeFilter& filter) {
  return filter.address ? by_page_offset_[filter.address->page_offset()] : anywhere_;
}

ProbeId ProbeSet::add(MappingProbe probe, VmxContext context) {
  mapping_probes_.push_back({static_cast<ProbeId>(added_++), std::move(probe), context});
  return mapping_probes_.back().id;
}

ProbeId ProbeSet::add(CrossingProbe probe) {
  return crossing_probes_.emplace_back(static_cast<ProbeId>(added_++), std::move(probe)).first;
}

void ProbeSet::show(const Crossing& crossing) const {
  for (const auto& [id, probe] : crossing_probes_) probe(crossing);
}

Verdict ProbeSet::ask(MappingUse& first) const {
  const auto ask_each = [this](MappingUse& use) {
    const MappingUse asked = use;
    Verdict strongest = Verdict::kAllow;
    for (const auto& [id, probe, context] : mapping_probes_) {
      if (context == (use.in_vmx_guest ? VmxContext::kRoot : VmxContext::kGuest)) continue;
      MappingUse shown = asked;
      const Verdict verdict = probe(shown);
      // Whoever owns one frame does not own the one that another probe puts in its place.
      if (verdict == Verdict::kSkip || strongest == Verdict::kAllow) {
        use.is_owned = shown.is_owned || (use.is_owned && verdict != Verdict::kSkip);
      }
      if (verdict == Verdict::kSkip) use.frame = shown.frame;
      strongest = std::max(strongest, verdict);
    }
    return strongest;
  };
  const Physical mapped = first.frame;
  const Verdict verdict = ask_each(first);
  if (verdict != Verdict::kSkip || first.frame == mapped) return verdict;
  // No frame is used unseen: this is how the TLB would show the one that was put in its place.
  MappingUse replaced = first;
  replaced.entries = {};
  replaced.is_owned = false;
  return std::max(verdict, ask_each(replaced));
}

ProbeFilter ProbeSet::remove(ProbeId probe) {
  std::erase_if(mapping_probes_, [probe](const Mapping& entry) { return entry.id == probe; });
  std::erase_if(crossing_probes_, [probe](const auto& entry) { return entry.first == probe; });
  const auto removed = probes_.extract(probe);
  if (!removed) return {};
  const ProbeFilter filter = removed.mapped().filter;
  std::erase_if(filters_like(filter), [probe](const auto& entry) { return entry.first == probe; });
  return filter;
}

const MatchingProbes* ProbeSet::match(InstructionClass instruction_class, std::uint64_t page_offset,
                                      Mode mode) {
  std::vector<ProbeId> ids;
  for (const Filters* filters : {&anywhere_, &by_page_offset_[page_offset]}) {
    for (const auto& [id, filter] : *filters) {
      if (can_match(filter, instruction_class, mode)) ids.push_back(id);
    }
  }
  if (ids.empty()) return nullptr;
  std::ranges::sort(ids);
  const auto [known, is_new] = matches_.try_emplace(ids);
  MatchingProbes& matching = known->second;
  if (is_new) {
    for (const ProbeId id : ids) {
      const InstructionProbe& probe = probes_.at(id);
      (wants_target(probe.filter) ? matching.with_target : matching.before).push_back(probe);
    }
  }
  return &matching;
}

}  // namespace cpu
