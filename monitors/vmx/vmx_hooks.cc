#include "monitors/vmx/vmx_hooks.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace monitors {
namespace {

// Errors of VMX instructions.
constexpr std::uint32_t kInvalidControls = 7;

cpu::VmxPort& port_of(const Hardware& hardware, const GuestOs& os) {
  if (os.kernel().os() == Os::kFreeBsd) {
    throw sva::CannotArm("sva-emu knows the hypervisors Xen and KVM, and not FreeBSD's");
  }
  if (hardware.vmx_port() == nullptr) {
    throw sva::CannotArm("the processors have no VMX");
  }
  return *hardware.vmx_port();
}

sva::HostState state_at(const sva::Instruction& entry, const cpu::ExitRegisters& registers) {
  return {.rip = entry.address.value(),
          .rsp = entry.registers[sva::kRsp],
          .cr0 = registers.cr0,
          .cr3 = registers.cr3,
          .cr4 = registers.cr4,
          .efer = registers.efer,
          .fs_base = registers.fs_base,
          .gs_base = registers.gs_base,
          .task_base = registers.task_base,
          .gdt_base = registers.gdt_base,
          .idt_base = registers.idt_base,
          .sysenter_cs = registers.sysenter_cs,
          .sysenter_esp = registers.sysenter_esp,
          .sysenter_eip = registers.sysenter_eip,
          .code_selector = registers.code_selector,
          .task_selector = registers.task_selector};
}

std::optional<sva::Process> process_of(const ActiveVm* vm) {
  if (vm == nullptr || vm->process[0] == '\0') {
    return std::nullopt;
  }
  return sva::Process{.pid = vm->pid,
                      .name = {vm->process.begin(), std::ranges::find(vm->process, '\0')}};
}

}  // namespace

VmxHooks::VmxHooks(Hardware& hardware, GuestOs& os, std::optional<sva::MappingUse>& vetted)
    : hardware_(hardware),
      os_(os),
      port_(port_of(hardware, os)),
      vetted_(vetted),
      reader_(hardware),
      exit_handlers_(os),
      vms_(
          hardware,
          [this](const sva::VmxWrite& write) { return !vet_write_ || vet_write_(write).allows(); }),
      ept_tables_(hardware, [this](sva::Physical frame) { return is_running_root(frame); }),
      hooks_(hardware),
      guest_hooks_(hardware) {
  using enum sva::InstructionClass;
  const auto in_kernel = [](sva::InstructionClass kind) {
    return sva::ProbeFilter{.instruction_class = kind, .privilege = sva::Privilege::kKernel};
  };
  hooks_.probe(in_kernel(kVmEntry), &sva::probe_entry<VmxHooks, &VmxHooks::on_entry>, this);
  hooks_.probe(in_kernel(kVmcsLoad), &sva::probe_entry<VmxHooks, &VmxHooks::on_load>, this);
  hooks_.observe(in_kernel(kVmxOff),
                 [this](const sva::Instruction& off) { vms_.release_all(off.cpu); });
  // Its region is not known yet, and no guest runs before it is.
  hooks_.observe(in_kernel(kVmxOn), [this](const sva::Instruction&) {
    hardware_.recheck_mappings(cpu::Physical(), ~std::uint64_t{0}, cpu::Privilege::kAny);
  });
  // A snapshot's guests are trusted as they are.
  for (cpu::CpuIndex cpu = 0; cpu < hardware.cpu_count(); ++cpu) {
    const auto vmcs = current_vmcs(cpu);
    if (vmcs) {
      vms_.activate(*vmcs, cpu);
    }
    if (vmcs && hardware.registers(cpu).in_vmx_guest) {
      vms_.set_settings(vms_.activate(*vmcs, cpu), reader_.settings(*vmcs));
      follow_guests();
    }
  }
}

void VmxHooks::vet_entries(std::function<sva::Verdict(const sva::VmEntry&)> vetter) {
  vet_entry_ = std::move(vetter);
}

void VmxHooks::vet_loads(std::function<sva::Verdict(const sva::VmcsLoad&)> vetter) {
  vet_load_ = std::move(vetter);
}

void VmxHooks::vet_writes(std::function<sva::Verdict(const sva::VmxWrite&)> vetter) {
  vet_write_ = std::move(vetter);
}

void VmxHooks::vet_guest_uses(std::function<sva::Verdict(const sva::GuestUse&)> vetter) {
  vet_use_ = std::move(vetter);
}

sva::Verdict VmxHooks::on_entry(const sva::Instruction& instruction) {
  const auto vmcs = current_vmcs(instruction.cpu);
  if (!vmcs) {
    return sva::Verdict::allow();  // it fails by itself
  }
  follow_guests();
  sva::VmEntry entry;
  entry.vmcs = *vmcs;
  entry.now = state_at(instruction, port_.exit_registers());
  reader_.read(entry);
  ActiveVm& vm = vms_.activate(*vmcs, instruction.cpu);
  note_entry(vm, instruction.address);
  os_.page_tables().note_host_root(root_of(entry.now.cr3));
  const sva::Verdict verdict = vet_entry_ ? vet_entry_(entry) : sva::Verdict::allow();
  if (verdict.allows()) {
    vms_.set_settings(vm, entry.settings);
  } else if (verdict.code() == static_cast<std::uint8_t>(sva::Denial::kSkip)) {
    port_.fail_instruction(kInvalidControls);
  }
  return verdict;
}

void VmxHooks::note_entry(ActiveVm& vm, sva::Virtual instruction) {
  if (std::exchange(vm.entered_from, instruction) != sva::Virtual()) {
    return;
  }
  if (const auto process = os_.current_process()) {
    vm.pid = process->pid;
    process->name.copy(vm.process.data(), vm.process.size());
  }
}

sva::Verdict VmxHooks::on_load(const sva::Instruction& instruction) {
  const sva::Physical vmcs(instruction.target);
  const std::uint64_t own = std::uint64_t{1} << instruction.cpu;
  const ActiveVm* known = vms_.find(vmcs);
  const std::uint64_t cpus = known != nullptr ? known->cpus : 0;
  if (vmcs != current_vmcs(instruction.cpu) || (cpus & own) != 0) {
    return sva::Verdict::allow();
  }
  os_.page_tables().follow();
  sva::VmcsLoad load = {.vmcs = vmcs, .cpu = instruction.cpu};
  if (cpus != 0) {
    load.active_elsewhere = std::countr_zero(cpus);
  }
  const sva::Verdict verdict = vet_load_ ? vet_load_(load) : sva::Verdict::allow();
  if (verdict.allows()) {
    vms_.activate(vmcs, instruction.cpu);
  }
  return verdict;
}

void VmxHooks::follow_guests() {
  if (std::exchange(follows_guests_, true)) {
    return;
  }
  os_.page_tables().keep_from_guests();
  guest_hooks_.vet(
      [this](const cpu::MappingUse& use) {
        return allows({.frame = sva::Physical(use.frame.value()),
                       .page = sva::Virtual(use.page.value()),
                       .cpu = use.cpu})
                   ? cpu::Verdict::kAllow
                   : cpu::Verdict::kFault;
      },
      cpu::VmxContext::kGuest);
  guest_hooks_.adopt(
      port_.add_walk_probe([this](const cpu::GuestWalkStep& step) { return allows(step); }));
  hardware_.recheck_mappings(cpu::Physical(), ~std::uint64_t{0}, cpu::Privilege::kAny);
}

bool VmxHooks::allows(const cpu::GuestWalkStep& step) {
  const sva::Physical entry(step.entry.value());
  const sva::GuestUse use = {
      .frame = entry.page(), .page = std::nullopt, .cpu = step.cpu, .as_ept_table = step.is_ept};
  if (!step.is_ept) {
    return allows(use);
  }
  if (!ept_tables_.was_met(entry) && !allows(use)) {
    return false;
  }
  ept_tables_.note_walk(entry, step.value, step.is_in_ept_root);
  return true;
}

bool VmxHooks::is_running_root(sva::Physical frame) const {
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    const auto vmcs = current_vmcs(cpu);
    if (vmcs && hardware_.registers(cpu).in_vmx_guest &&
        reader_.settings(*vmcs)[sva::VmxStructure::kEptTable].contains(frame)) {
      return true;
    }
  }
  return false;
}

bool VmxHooks::allows(const sva::GuestUse& use) {
  os_.page_tables().forget_if_freed(use.frame);
  ept_tables_.forget_if_freed(use.frame);
  vetted_ = {.page = use.page.value_or(sva::Virtual()), .frame = use.frame};
  const bool is_allowed = !vet_use_ || vet_use_(use).allows();
  vetted_.reset();
  return is_allowed;
}

std::optional<sva::VmxHolding> VmxHooks::held_in(sva::Physical frame) const {
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    if (hardware_.vmx_pointers(cpu).vmxon_region == cpu::Physical(frame.page().value())) {
      return sva::VmxHolding{.structure = sva::VmxStructure::kVmxonRegion};
    }
  }
  const auto holding = vms_.held_in(frame);
  return !holding && ept_tables_.is_table(frame)
             ? sva::VmxHolding{.structure = sva::VmxStructure::kEptTable}
             : holding;
}

std::optional<sva::Physical> VmxHooks::current_vmcs(std::uint32_t cpu) const {
  const auto vmcs = hardware_.vmx_pointers(cpu).current_vmcs;
  return vmcs ? std::optional(sva::Physical(vmcs->value())) : std::nullopt;
}

std::string VmxHooks::name_of(sva::Physical vmcs) const {
  const auto process = process_of(vms_.find(vmcs));
  if (!process) {
    return fmt::format("the VM at {:#x}", vmcs.value());
  }
  return os_.kernel().os() == Os::kXen
             ? fmt::format("domain {}", process->pid)
             : fmt::format("the VM of {} (pid {})", process->name, process->pid);
}

sva::Origin VmxHooks::origin_of(sva::Physical vmcs) const {
  const ActiveVm* vm = vms_.find(vmcs);
  return {.position = hardware_.position(),
          .instruction = vm != nullptr ? vm->entered_from : sva::Virtual(),
          .cpu = hardware_.running(),
          .process = process_of(vm)};
}

void VmxHooks::visit(sva::StateVisitor& visitor) {
  bool follows_guests = follows_guests_;
  visitor.field("follows guests", follows_guests);
  vms_.visit(visitor);
  ept_tables_.visit(visitor);
  if (follows_guests) {
    follow_guests();
    os_.page_tables().keep_from_guests();  // loading may have reset them
  } else {
    guest_hooks_.clear();
    follows_guests_ = false;
  }
}

}  // namespace monitors
