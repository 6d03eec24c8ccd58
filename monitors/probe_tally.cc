#include "monitors/probe_tally.h"

#include <functional>
#include <utility>

#include "cpu-model/check.h"
#include "cpu-model/user_fetch_probe.h"

namespace monitors {
namespace {

// In the order of kKinds.
enum Kind : std::uint8_t {
  kCalls,
  kReturns,
  kJumps,
  kOther,
  kAccesses,
  kMappings,
  kInterrupts,
  kCrossings
};

ProbeTally* the_tally = nullptr;

Kind kind_of(const cpu::ProbeFilter& filter) {
  switch (filter.instruction_class.value_or(cpu::InstructionClass::kOther)) {
    case cpu::InstructionClass::kCall:
    case cpu::InstructionClass::kIndirectCall:
      return kCalls;
    case cpu::InstructionClass::kReturn:
      return kReturns;
    case cpu::InstructionClass::kIndirectJump:
      return kJumps;
    default:
      return kOther;
  }
}

template <typename Result, typename Argument>
void count_calls(std::function<Result(Argument)>& function, std::uint64_t& count) {
  if (!function) return;
  function = [&count, inner = std::move(function)](Argument argument) {
    ++count;
    return inner(argument);
  };
}

}  // namespace

ProbeTally::ProbeTally() {
  cpu::check(std::exchange(the_tally, this) == nullptr, "there is one tally of probes");
}

ProbeTally::~ProbeTally() {
  the_tally = nullptr;
}

ProbeTally::Counts ProbeTally::take() {
  return std::exchange(counts_, {});
}

cpu::InstructionProbe ProbeTally::counted(cpu::InstructionProbe probe) {
  if (the_tally == nullptr) return probe;
  probe.state = &the_tally->wrapped_.emplace_back(
      Wrapped{.probe = probe, .count = &the_tally->counts_[kind_of(probe.filter)]});
  probe.function = [](void* state, const cpu::ProbeEvent* event) {
    const Wrapped& wrapped = *static_cast<Wrapped*>(state);
    ++*wrapped.count;
    return wrapped.probe.function(wrapped.probe.state, event);
  };
  return probe;
}

cpu::MappingProbe ProbeTally::counted(cpu::MappingProbe probe) {
  if (the_tally == nullptr) return probe;
  // The processors know that kind by its type, which must stay outermost.
  auto* user_fetch = probe.target<cpu::UserFetchProbe>();
  count_calls(user_fetch != nullptr ? user_fetch->probe : probe, the_tally->counts_[kMappings]);
  return probe;
}

cpu::InterruptProbe ProbeTally::counted(cpu::InterruptProbe probe) {
  if (the_tally != nullptr) count_calls(probe, the_tally->counts_[kInterrupts]);
  return probe;
}

cpu::CrossingProbe ProbeTally::counted(cpu::CrossingProbe probe) {
  if (the_tally != nullptr) count_calls(probe, the_tally->counts_[kCrossings]);
  return probe;
}

emulator::Watcher ProbeTally::counted(emulator::Watcher watcher) {
  if (the_tally == nullptr) return watcher;
  if (watcher.allow) {
    count_calls(watcher.allow, the_tally->counts_[kAccesses]);
  } else {
    count_calls(watcher.written, the_tally->counts_[kAccesses]);
  }
  return watcher;
}

}  // namespace monitors
