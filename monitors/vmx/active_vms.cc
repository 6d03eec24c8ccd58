#include "monitors/vmx/active_vms.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace monitors {
namespace {

using enum sva::VmxStructure;

// The rest may be a guest's own pages, as they are when that guest is a hypervisor too.
constexpr std::array kHeld = {kLowIoBitmap,   kHighIoBitmap,  kMsrBitmap,
                              kEntryLoadList, kExitStoreList, kExitLoadList};

// The processor reads these while the guest runs, or at its exit.
bool is_read_after_entry(sva::VmxStructure structure) {
  return structure == kMsrBitmap || structure == kExitLoadList;
}

std::uint64_t bit_of(cpu::CpuIndex cpu) {
  return std::uint64_t{1} << cpu;
}

template <typename Action>
void for_each_frame(sva::PhysicalRange bytes, Action action) {
  const std::uint64_t size = bytes.size == 0 ? 0 : bytes.first.page_offset() + bytes.size;
  for (std::uint64_t offset = 0; offset < size; offset += sva::kPageSize) {
    action(bytes.first.page() + offset);
  }
}

}  // namespace

ActiveVms::ActiveVms(Hardware& hardware, WriteVetter vetter)
    : hardware_(hardware),
      vetter_(std::move(vetter)),
      launch_state_offset_(hardware.vmcs_offset(cpu::kVmcsLaunchState).value_or(0)),
      hooks_(hardware),
      vmcs_watcher_(hooks_.add_watcher(
          {.allow = [this](const auto& write) { return allows_vmcs_write(write); }})),
      table_watcher_(hooks_.add_watcher(
          {.allow = [this](const auto& write) { return allows_table_write(write); }})) {}

const ActiveVm* ActiveVms::find(sva::Physical vmcs) const {
  const auto found = vms_.find(vmcs);
  return found == vms_.end() ? nullptr : &found->second;
}

ActiveVm& ActiveVms::activate(sva::Physical vmcs, cpu::CpuIndex cpu) {
  const auto [place, is_new] = vms_.try_emplace(vmcs, ActiveVm{.vmcs = vmcs});
  place->second.cpus |= bit_of(cpu);
  if (is_new) {
    hold({kVmcs, vmcs}, {.first = vmcs, .size = sva::kPageSize});
  }
  return place->second;
}

void ActiveVms::release(sva::Physical vmcs, cpu::CpuIndex cpu) {
  ActiveVm& vm = vms_.at(vmcs);
  vm.cpus &= ~bit_of(cpu);
  hardware_.memory().end_pass();
  if (vm.cpus == 0) {
    set_settings(vm, {});
    let_go({kVmcs, vmcs}, {.first = vmcs, .size = sva::kPageSize});
    last_written_ = nullptr;
    vms_.erase(vmcs);
  }
}

void ActiveVms::release_all(cpu::CpuIndex cpu) {
  for (auto next = vms_.begin(); next != vms_.end();) {
    release((next++)->first, cpu);
  }
}

void ActiveVms::set_settings(ActiveVm& vm, const sva::VmSettings& settings) {
  for (const sva::VmxStructure structure : kHeld) {
    if (vm.settings[structure] != settings[structure]) {
      let_go({structure, vm.vmcs}, vm.settings[structure]);
      hold({structure, vm.vmcs}, settings[structure]);
    }
  }
  vm.settings = settings;
}

void ActiveVms::hold(Holding holding, sva::PhysicalRange bytes) {
  for_each_frame(bytes, [&](sva::Physical frame) {
    if (!held_.contains(frame.value())) {
      hardware_.recheck_mappings(cpu::Physical(frame.value()), sva::kPageSize,
                                 cpu::Privilege::kAny);
    }
    held_.emplace(frame.value(), holding);
    update_watches(frame);
  });
}

void ActiveVms::let_go(Holding holding, sva::PhysicalRange bytes) {
  for_each_frame(bytes, [&](sva::Physical frame) {
    const auto [first, end] = held_.equal_range(frame.value());
    held_.erase(std::find_if(first, end, [&](const auto& each) { return each.second == holding; }));
    update_watches(frame);
  });
}

void ActiveVms::update_watches(sva::Physical frame) {
  bool is_vmcs = false;
  bool is_table = false;
  for (auto [each, end] = held_.equal_range(frame.value()); each != end; ++each) {
    is_vmcs |= each->second.structure == kVmcs;
    is_table |= is_read_after_entry(each->second.structure);
  }
  for (const auto& [watcher, wanted] :
       {std::pair(vmcs_watcher_, is_vmcs), std::pair(table_watcher_, is_table)}) {
    hardware_.memory().watch(watcher, cpu::Physical(frame.value()), sva::kPageSize,
                             wanted ? emulator::Watch::kWrites : emulator::Watch::kNothing);
  }
}

// Of several, always the same one, whatever order they came in. A VMCS goes before all else.
std::optional<sva::VmxHolding> ActiveVms::held_in(sva::Physical frame) const {
  const auto [first, end] = held_.equal_range(frame.page().value());
  if (first == end) {
    return std::nullopt;
  }
  const Holding& chosen = std::max_element(first, end, [](const auto& one, const auto& other) {
                            return std::pair(one.second.structure, one.second.vmcs) <
                                   std::pair(other.second.structure, other.second.vmcs);
                          })->second;
  return sva::VmxHolding{.structure = chosen.structure, .vmcs = chosen.vmcs};
}

bool ActiveVms::allows_vmcs_write(const emulator::MemoryAccess& write) {
  const sva::Physical frame(write.address.page().value());
  if (last_written_ == nullptr || last_written_->vmcs != frame) {
    last_written_ = &vms_.at(frame);
  }
  const ActiveVm& vm = *last_written_;
  if (write.who.kind != cpu::Requester::Kind::kCpuStructure ||
      (vm.cpus & bit_of(write.who.index)) == 0) {
    return vetter_({.access = for_policies(write),
                    .structure = kVmcs,
                    .vmcs = frame,
                    .settings = vm.settings});
  }
  // Only VMCLEAR does this.
  if (write.address.page_offset() == launch_state_offset_ && write.bytes[0] == std::byte{0}) {
    release(frame, write.who.index);
  } else {
    hardware_.memory().pass(write.who.index, write.address.page() + launch_state_offset_);
  }
  return true;
}

bool ActiveVms::allows_table_write(const emulator::MemoryAccess& write) const {
  const sva::MemoryAccess access = for_policies(write);
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    const auto current = hardware_.vmx_pointers(cpu).current_vmcs;
    const ActiveVm* vm = current ? find(sva::Physical(current->value())) : nullptr;
    for (const sva::VmxStructure structure : kHeld) {
      if (vm != nullptr && is_read_after_entry(structure) &&
          vm->settings[structure].overlaps(access.bytes) && hardware_.registers(cpu).in_vmx_guest &&
          !vetter_({access, structure, vm->vmcs, vm->settings})) {
        return false;
      }
    }
  }
  return true;
}

void ActiveVms::visit(sva::StateVisitor& visitor) {
  std::vector<ActiveVm> all;
  for (const auto& [vmcs, vm] : vms_) {
    all.push_back(vm);
  }
  visitor.field("active VMs", all);
  if (!visitor.loading()) {
    return;
  }
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    release_all(cpu);
  }
  for (const ActiveVm& saved : all) {
    ActiveVm& vm = activate(saved.vmcs, 0);
    set_settings(vm, saved.settings);
    vm = saved;
  }
}

}  // namespace monitors
