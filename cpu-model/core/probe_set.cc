#include "cpu-model/core/probe_set.h"

#include <dlfcn.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "cpu-model/check.h"
#include "cpu-model/late_crossing_probe.h"
#include "cpu-model/processors.h"
#include "cpu-model/user_fetch_probe.h"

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
         filter.instruction_class == InstructionClass::kInterruptTableLoad ||
         filter.instruction_class == InstructionClass::kVmcsLoad;
}

}  // namespace

ProbeId ProbeSet::add(const InstructionProbe& probe) {
  for (const Cue& cue : probe.cues) {
    const unsigned* number = std::get_if<unsigned>(&cue.start);
    check(!probe.filter.instruction_class &&
              (number == nullptr || (*number <= Cue::kGsBase && *number != kRsp)),
          "a cue is one that stitched code can test");
    // An owner's fast path reads frames that the interpreter's test would not.
    check(cue.loads.empty() || probe.filter.privilege == Privilege::kKernel,
          "only the kernel's probes have cues in memory");
  }
  const ProbeId id = probes_.emplace(static_cast<ProbeId>(added_++), probe).first->first;
  filters_like(probe.filter).emplace_back(id, probe.filter);
  return id;
}

ProbeSet::Filters& ProbeSet::filters_like(const ProbeFilter& filter) {
  return filter.address ? by_page_offset_[filter.address->page_offset()] : anywhere_;
}

ProbeId ProbeSet::add(MappingProbe probe, VmxContext context) {
  mapping_probes_.push_back({static_cast<ProbeId>(added_++), std::move(probe), context});
  note_mapping_probes();
  return mapping_probes_.back().id;
}

void ProbeSet::note_mapping_probes() {
  sees_every_use_ = std::ranges::any_of(mapping_probes_, [](const Mapping& entry) {
    return entry.probe.target<UserFetchProbe>() == nullptr;
  });
  allowed_frames_ = mapping_probes_.size() == 1 && !sees_every_use_
                        ? mapping_probes_[0].probe.target<UserFetchProbe>()->allowed_frames
                        : nullptr;
}

ProbeId ProbeSet::add(CrossingProbe probe) {
  const auto is_late = [](const CrossingProbe& any) {
    return any.target<LateCrossingProbe>() != nullptr;
  };
  const auto place = std::ranges::find_if(crossing_probes_, [&](const auto& other) {
    return is_late(other.second) && !is_late(probe);
  });
  return crossing_probes_.emplace(place, static_cast<ProbeId>(added_++), std::move(probe))->first;
}

ProbeId ProbeSet::add(GuestWalkProbe probe) {
  return walk_probes_.emplace_back(static_cast<ProbeId>(added_++), std::move(probe)).first;
}

bool ProbeSet::allows(const GuestWalkStep& step) const {
  bool allowed = true;
  for (const auto& [id, probe] : walk_probes_) allowed = probe(step) && allowed;
  return allowed;
}

void ProbeSet::show(const Crossing& crossing) const {
  for (const auto& [id, probe] : crossing_probes_) probe(crossing);
}

Verdict ProbeSet::ask(MappingUse& use) {
  ++uses_shown_;
  // Each is shown `use` itself, without what the others did to `frame` and `is_owned`.
  const auto ask_each = [&] {
    const Physical mapped = use.frame;
    Physical frame = mapped;
    bool is_owned = false;
    Verdict strongest = Verdict::kAllow;
    for (const auto& [id, probe, context] : mapping_probes_) {
      if (context == (use.in_vmx_guest ? VmxContext::kRoot : VmxContext::kGuest)) continue;
      use.frame = mapped;
      use.is_owned = false;
      const Verdict verdict = probe(use);
      // Whoever owns one frame does not own the one that another probe puts in its place.
      if (verdict == Verdict::kSkip || strongest == Verdict::kAllow) {
        is_owned = use.is_owned || (is_owned && verdict != Verdict::kSkip);
      }
      if (verdict == Verdict::kSkip) frame = use.frame;
      strongest = std::max(strongest, verdict);
    }
    use.frame = frame;
    use.is_owned = is_owned;
    return strongest;
  };
  const Physical first = use.frame;
  const Verdict verdict = ask_each();
  if (verdict != Verdict::kSkip || use.frame == first) return verdict;
  // No frame is used unseen: this is how the TLB would show the one that was put in its place.
  const MappingUse answered = use;
  use.entries = {};
  const Verdict on_replacement = ask_each();
  use = answered;
  return std::max(verdict, on_replacement);
}

ProbeFilter ProbeSet::remove(ProbeId probe) {
  std::erase_if(mapping_probes_, [probe](const Mapping& entry) { return entry.id == probe; });
  note_mapping_probes();
  std::erase_if(crossing_probes_, [probe](const auto& entry) { return entry.first == probe; });
  std::erase_if(walk_probes_, [probe](const auto& entry) { return entry.first == probe; });
  const auto removed = probes_.extract(probe);
  if (!removed) return {};
  const ProbeFilter filter = removed.mapped().filter;
  std::erase_if(filters_like(filter), [probe](const auto& entry) { return entry.first == probe; });
  return filter;
}

bool ProbeSet::note_page(Virtual address) {
  const std::uint64_t bucket = address.page_number() % kPageBuckets;
  if (probed_pages_[bucket]) return false;
  probed_pages_[bucket] = true;
  return true;
}

bool ProbeSet::note_frame(Virtual page, Physical frame) {
  constexpr std::size_t kMostSolePages = 1U << 16;
  const std::uint64_t number = frame.page_number();
  if (number >= kFrames) return false;
  if (!probed_frames_[number]) {
    probed_frames_[number] = true;
    if (sole_pages_.size() < kMostSolePages) sole_pages_.try_emplace(number, page.page());
    return true;
  }
  const auto sole = sole_pages_.find(number);
  if (sole == sole_pages_.end() || sole->second == page.page()) return false;
  sole_pages_.erase(sole);
  return true;
}

bool ProbeSet::has_run_as(Physical frame, Virtual page) const {
  const std::uint64_t number = frame.page_number();
  if (number >= kFrames) return true;
  if (!probed_frames_[number]) return false;
  const auto sole = sole_pages_.find(number);
  return sole == sole_pages_.end() || sole->second == page.page();
}

bool ProbeSet::has_probe_on_address(Physical address) const {
  return std::ranges::any_of(by_page_offset_[address.page_offset()], [&](const auto& entry) {
    return has_run_as(address, entry.second.address.value_or(Virtual()));
  });
}

const MatchingProbes* ProbeSet::match(InstructionClass instruction_class,
                                      std::span<const std::byte> instruction, Physical address,
                                      Mode mode) {
  std::vector<Match> matches;
  std::optional<std::vector<MemoryOperand>> operands;
  for (const Filters* filters :
       {&std::as_const(anywhere_), &std::as_const(by_page_offset_[address.page_offset()])}) {
    for (const auto& [id, filter] : *filters) {
      if (filter.address && !has_run_as(address, *filter.address)) continue;
      if (!is_on_access(filter)) {
        if (can_match(filter, instruction_class, mode)) matches.emplace_back(MemoryOperand(), id);
      } else if (mode.is_64_bit() && can_match(filter, *filter.instruction_class, mode)) {
        if (!operands) operands = memory_operands(instruction);
        for (const MemoryOperand operand : *operands) {
          if (class_of(operand) == filter.instruction_class) matches.emplace_back(operand, id);
        }
      }
    }
  }
  if (matches.empty()) return nullptr;
  std::ranges::sort(matches, {}, [](const Match& match) {
    return std::tuple(match.first.is_store, match.first, match.second);
  });
  const auto [known, is_new] = matches_.try_emplace(matches);
  if (is_new) known->second = gather(matches);
  return &known->second;
}

MatchingProbes ProbeSet::gather(const std::vector<Match>& matches) {
  MatchingProbes matching;
  for (const auto& [operand, id] : matches) {
    const InstructionProbe& probe = probes_.at(id);
    if (is_on_access(probe.filter)) {
      matching.on_access.push_back(probe);
      matching.operands.push_back(operand);
    } else {
      (wants_target(probe.filter) ? matching.with_target : matching.before).push_back(probe);
    }
    const std::array<std::uint64_t, 5> facts = {
        symbol_of(probe.function).identity, std::bit_cast<std::uint64_t>(operand),
        probe.filter.address ? 1U : 0U, wants_target(probe.filter) ? 1U : 0U, probe.cues.size()};
    matching.identity = XXH3_64bits_withSeed(facts.data(), sizeof facts, matching.identity);
  }
  if (matching.on_access.size() == 1 && !matching.on_access[0].filter.address) {
    matching.string_loop = symbol_of(matching.on_access[0].function).string_loop;
  }
  return matching;
}

// Address-space randomisation moves each library on its own, and a user's policy is one.
const ProbeSet::Symbol& ProbeSet::symbol_of(InstructionProbe::Function function) {
  const auto [known, is_new] = symbols_.try_emplace(function);
  if (Dl_info place = {}; is_new && dladdr(reinterpret_cast<const void*>(function), &place) != 0) {
    const std::string name = place.dli_sname != nullptr ? place.dli_sname : "";
    known->second.string_loop = reinterpret_cast<StringLoop>(
        dlsym(RTLD_DEFAULT, (name + std::string(kStringLoopSuffix)).c_str()));
    known->second.identity = XXH3_64bits_withSeed(
        name.data(), name.size(),
        std::bit_cast<std::uint64_t>(function) - std::bit_cast<std::uint64_t>(place.dli_fbase));
  }
  return known->second;
}

}  // namespace cpu
