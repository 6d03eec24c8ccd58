#include "monitors/hooks.h"

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "monitors/probe_tally.h"

namespace monitors {
namespace {

// The processors call a policy's probe directly, so the two headers must agree to the byte.
#define SVA_SAME_FIELD(name)                                                           \
  static_assert(offsetof(sva::Instruction, name) == offsetof(cpu::ProbeEvent, name) && \
                sizeof(sva::Instruction::name) == sizeof(cpu::ProbeEvent::name))
SVA_SAME_FIELD(address);
SVA_SAME_FIELD(next);
SVA_SAME_FIELD(target);
SVA_SAME_FIELD(registers);
SVA_SAME_FIELD(cpu);
SVA_SAME_FIELD(register_number);
SVA_SAME_FIELD(instruction_class);
SVA_SAME_FIELD(user);
#undef SVA_SAME_FIELD
static_assert(sizeof(sva::Instruction) == sizeof(cpu::ProbeEvent));
static_assert(std::is_same_v<std::underlying_type_t<cpu::Verdict>, std::uint8_t>);
static_assert(sva::kPageSize == cpu::kPageSize);
static_assert(sva::kMostCpus >= cpu::kMaxCpus);

#define SVA_SAME_VALUE(ours, theirs, name) \
  static_assert(static_cast<int>(ours::name) == static_cast<int>(theirs::name))
static_assert(sva::Verdict::allow().code() == static_cast<int>(cpu::Verdict::kAllow));
SVA_SAME_VALUE(sva::Denial, cpu::Verdict, kSkip);
SVA_SAME_VALUE(sva::Denial, cpu::Verdict, kFault);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kOther);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kCall);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kIndirectCall);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kIndirectJump);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kReturn);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kInterruptReturn);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kSystemCall);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kSystemReturn);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kControlRegisterWrite);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kMsrWrite);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kVmEntry);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kInterruptTableLoad);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kCpuid);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kVmcsLoad);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kVmxOn);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kVmxOff);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kLoad);
SVA_SAME_VALUE(sva::InstructionClass, cpu::InstructionClass, kStore);
SVA_SAME_VALUE(sva::Privilege, cpu::Privilege, kAny);
SVA_SAME_VALUE(sva::Privilege, cpu::Privilege, kKernel);
SVA_SAME_VALUE(sva::Privilege, cpu::Privilege, kUser);
SVA_SAME_VALUE(sva::VmxContext, cpu::VmxContext, kAny);
SVA_SAME_VALUE(sva::VmxContext, cpu::VmxContext, kRoot);
SVA_SAME_VALUE(sva::VmxContext, cpu::VmxContext, kGuest);
SVA_SAME_VALUE(sva::Access, cpu::Access, kRead);
SVA_SAME_VALUE(sva::Access, cpu::Access, kWrite);
SVA_SAME_VALUE(sva::Road, cpu::Requester::Kind, kInstruction);
SVA_SAME_VALUE(sva::Road, cpu::Requester::Kind, kPageWalk);
SVA_SAME_VALUE(sva::Road, cpu::Requester::Kind, kCpuStructure);
SVA_SAME_VALUE(sva::Road, cpu::Requester::Kind, kDevice);
#undef SVA_SAME_VALUE

cpu::ProbeFilter for_processors(const sva::ProbeFilter& filter) {
  cpu::ProbeFilter result = {.privilege = static_cast<cpu::Privilege>(filter.privilege),
                             .context = static_cast<cpu::VmxContext>(filter.context)};
  if (filter.address) {
    result.address = cpu::Virtual(filter.address->value());
  }
  if (filter.instruction_class) {
    result.instruction_class = static_cast<cpu::InstructionClass>(*filter.instruction_class);
  }
  return result;
}

sva::InterruptTransfer::Place for_policies(const cpu::InterruptTransfer::Place& place) {
  return {.code = sva::Virtual(place.code.value()),
          .stack = sva::Virtual(place.stack.value()),
          .user = place.user};
}

// The gate watches whole frames.
bool touches(const emulator::MemoryAccess& access, sva::PhysicalRange bytes) {
  return bytes.overlaps(
      {.first = sva::Physical(access.address.value()), .size = access.bytes.size()});
}

std::uint8_t call_observer(void* observer, const sva::Instruction* instruction) {
  (*static_cast<Hooks::Observer*>(observer))(*instruction);
  return sva::Verdict::allow().code();
}

}  // namespace

sva::MemoryAccess for_policies(const emulator::MemoryAccess& access) {
  sva::MemoryAccess result = {
      .access = static_cast<sva::Access>(access.access),
      .road = static_cast<sva::Road>(access.who.kind),
      .requester = access.who.index,
      .bytes = {.first = sva::Physical(access.address.value()), .size = access.bytes.size()}};
  if (access.who.address) {
    result.address = sva::Virtual(access.who.address->value());
  }
  if (result.access == sva::Access::kWrite) {
    result.data = access.bytes;
  }
  return result;
}

void Hooks::probe(const sva::ProbeFilter& filter, sva::Context::ProbeFunction function,
                  void* owner) {
  add_probe(filter, function, owner, {});
}

void Hooks::add_probe(const sva::ProbeFilter& filter, sva::Context::ProbeFunction function,
                      void* owner, std::span<const cpu::Cue> cues) {
  // The two function types differ in name only. A wrapper would hide the policy from the JIT.
  probes_.push_back(hardware_.add_probe(ProbeTally::counted(
      cpu::InstructionProbe{.filter = for_processors(filter),
                            .function = reinterpret_cast<cpu::InstructionProbe::Function>(function),
                            .state = owner,
                            .cues = cues})));
}

void Hooks::watch(sva::PhysicalRange bytes, sva::Access access, sva::Context::Watcher watcher) {
  add_watcher(bytes, access,
              {.allow = [bytes, watcher = std::move(watcher)](const emulator::MemoryAccess& seen) {
                return !touches(seen, bytes) || watcher(for_policies(seen)).allows();
              }});
}

void Hooks::vet(cpu::MappingProbe probe, cpu::VmxContext context) {
  probes_.push_back(hardware_.add_mapping_probe(ProbeTally::counted(std::move(probe)), context));
}

void Hooks::probe_crossings(cpu::CrossingProbe probe) {
  probes_.push_back(hardware_.add_crossing_probe(ProbeTally::counted(std::move(probe))));
}

emulator::WatcherId Hooks::add_watcher(emulator::Watcher watcher) {
  return watchers_.emplace_back(
      hardware_.memory().add_watcher(ProbeTally::counted(std::move(watcher))));
}

void Hooks::probe_interrupts(sva::Context::InterruptProbe probe) {
  interrupt_probes_.push_back(hardware_.add_interrupt_probe(ProbeTally::counted(
      cpu::InterruptProbe([probe = std::move(probe)](const cpu::InterruptTransfer& seen) {
        return probe({.from = for_policies(seen.from),
                      .to = for_policies(seen.to),
                      .vector = seen.vector,
                      .cpu = seen.cpu})
            .allows();
      }))));
}

void Hooks::observe(const sva::ProbeFilter& filter, Observer observer, std::vector<cpu::Cue> cues) {
  add_probe(filter, call_observer, &observers_.emplace_back(std::move(observer)),
            cues_.emplace_back(std::move(cues)));
}

void Hooks::after_write(sva::PhysicalRange bytes, std::function<void()> written) {
  add_watcher(
      bytes, sva::Access::kWrite,
      {.written = [bytes, written = std::move(written)](const emulator::MemoryAccess& seen) {
        if (touches(seen, bytes)) {
          written();
        }
      }});
}

void Hooks::clear() {
  for (const cpu::ProbeId probe : std::exchange(probes_, {})) {
    hardware_.remove_probe(probe);
  }
  for (const emulator::WatcherId watcher : std::exchange(watchers_, {})) {
    hardware_.memory().unwatch_all(watcher);
  }
  for (const cpu::InterruptProbeId probe : std::exchange(interrupt_probes_, {})) {
    hardware_.remove_interrupt_probe(probe);
  }
}

void Hooks::add_watcher(sva::PhysicalRange bytes, sva::Access access, emulator::Watcher watcher) {
  hardware_.memory().watch(
      add_watcher(std::move(watcher)), cpu::Physical(bytes.first.value()), bytes.size,
      access == sva::Access::kWrite ? emulator::Watch::kWrites : emulator::Watch::kReads);
}

}  // namespace monitors
