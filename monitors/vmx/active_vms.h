// Each active VMCS, with what it named at its last entry, and a watch on what must not change.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>

#include "monitors/hooks.h"
#include "sva/vmx.h"

namespace monitors {

struct ActiveVm {
  sva::Physical vmcs;
  std::uint64_t cpus = 0;  // a bit for each; more than one only if a violation was let pass
  sva::VmSettings settings = {};
  sva::Virtual entered_from = {};  // 0 until it has run
  // Of the process that first entered it.
  std::int64_t pid = 0;
  std::array<char, 32> process = {};
};

class ActiveVms {
 public:
  // Says whether the write may land. It is shown what sva::VmxWrite describes.
  using WriteVetter = std::function<bool(const sva::VmxWrite&)>;

  ActiveVms(Hardware& hardware, WriteVetter vetter);

  const ActiveVm* find(sva::Physical vmcs) const;
  ActiveVm& activate(sva::Physical vmcs, cpu::CpuIndex cpu);
  void release_all(cpu::CpuIndex cpu);
  void set_settings(ActiveVm& vm, const sva::VmSettings& settings);
  std::optional<sva::VmxHolding> held_in(sva::Physical frame) const;

  void visit(sva::StateVisitor& visitor);

 private:
  struct Holding {
    sva::VmxStructure structure;
    sva::Physical vmcs;
    bool operator==(const Holding&) const = default;
  };

  void release(sva::Physical vmcs, cpu::CpuIndex cpu);
  void hold(Holding holding, sva::PhysicalRange bytes);
  void let_go(Holding holding, sva::PhysicalRange bytes);
  void update_watches(sva::Physical frame);
  bool allows_vmcs_write(const emulator::MemoryAccess& write);
  bool allows_table_write(const emulator::MemoryAccess& write) const;

  Hardware& hardware_;
  WriteVetter vetter_;
  std::uint64_t launch_state_offset_;
  std::map<sva::Physical, ActiveVm> vms_;
  ActiveVm* last_written_ = nullptr;                      // a VM exit writes some sixty fields
  std::unordered_multimap<std::uint64_t, Holding> held_;  // by frame
  Hooks hooks_;
  emulator::WatcherId vmcs_watcher_;
  emulator::WatcherId table_watcher_;
};

}  // namespace monitors
