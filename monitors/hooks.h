// A set of probes and watches that are taken back together. This is where the public header's
// types meet the processor's and the memory gate's.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "monitors/hardware.h"
#include "sva/policy.h"

namespace monitors {

sva::MemoryAccess for_policies(const emulator::MemoryAccess& access);

class Hooks {
 public:
  using Observer = std::function<void(const sva::Instruction&)>;

  explicit Hooks(Hardware& hardware) : hardware_(hardware) {}
  ~Hooks() { clear(); }
  Hooks(const Hooks&) = delete;
  Hooks& operator=(const Hooks&) = delete;

  void probe(const sva::ProbeFilter& filter, sva::Context::ProbeFunction function, void* owner);
  void watch(sva::PhysicalRange bytes, sva::Access access, sva::Context::Watcher watcher);
  void probe_interrupts(sva::Context::InterruptProbe probe);

  void vet(cpu::MappingProbe probe, cpu::VmxContext context = cpu::VmxContext::kRoot);
  void probe_crossings(cpu::CrossingProbe probe);
  // For a probe that was added by another road.
  void adopt(cpu::ProbeId probe) { probes_.push_back(probe); }
  // It watches nothing yet.
  emulator::WatcherId add_watcher(emulator::Watcher watcher);

  // These two only look. Observers are never inlined, so they are for rare instructions, or else
  // have cues that are rarely given.
  void observe(const sva::ProbeFilter& filter, Observer observer, std::vector<cpu::Cue> cues = {});
  void after_write(sva::PhysicalRange bytes, std::function<void()> written);

  // Safe from the hooks themselves.
  void clear();

 private:
  void add_probe(const sva::ProbeFilter& filter, sva::Context::ProbeFunction function, void* owner,
                 std::span<const cpu::Cue> cues);
  void add_watcher(sva::PhysicalRange bytes, sva::Access access, emulator::Watcher watcher);

  Hardware& hardware_;
  std::vector<cpu::ProbeId> probes_;
  std::vector<emulator::WatcherId> watchers_;
  std::vector<cpu::InterruptProbeId> interrupt_probes_;
  // These outlive `clear`, since an observer may be calling it.
  std::deque<Observer> observers_;
  std::deque<std::vector<cpu::Cue>> cues_;
};

}  // namespace monitors
