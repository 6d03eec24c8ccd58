#include "cpu-model/processors.h"

#include <algorithm>
#include <cstring>

#include "cpu-model/core/core.h"
#include "cpu-model/core/mmu.h"
#include "cpu-model/jit/jit.h"
#include "cpu/apic.h"
#include "cpu/msr.h"

namespace cpu {

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const Model& model : models()) names.emplace_back(model.name);
  return names;
}

Processors::Processors(const ProcessorOptions& options, Bus& bus, Clock& clock)
    : core_(std::make_unique<Core>(options, bus, clock)) {}

Processors::~Processors() = default;

void Processors::start_at(const EntryState& state) {
  core_->cpus()[0]->start_at(state);
}

Processors::Stop Processors::run(Steps limit) {
  return core_->run(limit);
}

void Processors::lower_limit(Steps limit) {
  core_->lower_limit(limit);
}

Steps Processors::position() const {
  return core_->position();
}

unsigned Processors::count() const {
  return core_->cpus().size();
}

CpuIndex Processors::running() const {
  return core_->running().index();
}

OtherRegisters Processors::other_registers(CpuIndex cpu) const {
  const Cpu& from = *core_->cpus()[cpu];
  const i387_t& x87 = from.the_i387;
  OtherRegisters all = {};
  for (std::size_t n = 0; n < all.selectors.size(); ++n) {
    all.selectors[n] = from.sregs[n].selector.value;
  }
  all.code_bits = from.mode.is_64_bit() ? 64 : from.mode.is_32_bit() ? 32 : 16;
  for (std::size_t n = 0; n < all.x87.size(); ++n) {
    std::memcpy(all.x87[n].data(), &x87.st_space[(x87.tos + n) % 8], all.x87[n].size());
  }
  all.x87_control = x87.get_control_word();
  all.x87_status = x87.get_status_word();
  all.x87_tags = x87.get_tag_word();
  all.x87_opcode = x87.foo;
  all.x87_instruction = x87.fip;
  all.x87_operand = x87.fdp;
  for (std::size_t n = 0; n < all.vectors.size(); ++n) {
    std::memcpy(all.vectors[n].data(), &from.vmm[n], all.vectors[n].size());
  }
  all.mxcsr = from.mxcsr.mxcsr;
  all.asleep = from.activity_state != BX_CPU_C::BX_ACTIVITY_STATE_ACTIVE;
  return all;
}

void Processors::set_owner(CpuIndex cpu, Owner owner) {
  core_->cpus()[cpu]->mmu().set_owner(owner);
}

bool Processors::halted_for_good() const {
  return std::ranges::all_of(core_->cpus(), [](const auto& cpu) {
    // A halted VMX guest may still be woken by its hypervisor's interrupts.
    return cpu->activity_state != BX_CPU_C::BX_ACTIVITY_STATE_ACTIVE && cpu->get_IF() == 0 &&
           !cpu->in_vmx_guest && cpu->unmasked_events_pending() == 0;
  });
}

void Processors::set_interrupt_line(bool raised) {
  Cpu& first = *core_->cpus()[0];
  if (raised) {
    first.raise_INTR();
  } else {
    first.clear_INTR();
  }
}

bool Processors::deliver(const InterruptMessage& message) {  // NOLINT(*-to-static): Bochs's globals
  return apic_bus_deliver_interrupt(message.vector, message.destination, message.delivery_mode,
                                    message.logical_destination, /*level=*/true,
                                    message.level_triggered);
}

void Processors::memory_changed(Physical address, std::size_t size) {
  core_->code().memory_changed(address, size);
}

void Processors::revoke_direct_access(Physical first, std::uint64_t size) {
  core_->revoke_direct_access(first, size, /*writes_only=*/false);
}

ProbeId Processors::add_probe(const InstructionProbe& probe) {
  core_->code().clear_for(probe.filter, core_->probes());
  if (probe.filter.address && core_->probes().note_page(*probe.filter.address)) {
    recheck_mappings(Physical(), ~std::uint64_t{0}, Privilege::kAny);
  }
  return core_->probes().add(probe);
}

void Processors::remove_probe(ProbeId probe) {
  core_->code().clear_for(core_->probes().remove(probe), core_->probes());
}

ProbeId Processors::add_mapping_probe(MappingProbe probe, VmxContext context) {
  recheck_mappings(Physical(), ~std::uint64_t{0}, Privilege::kAny);
  return core_->probes().add(std::move(probe), context);
}

ProbeId Processors::add_crossing_probe(CrossingProbe probe) {
  return core_->probes().add(std::move(probe));
}

void Processors::recheck_mappings(Physical first, std::uint64_t size, Privilege privilege) {
  for (const auto& cpu : core_->cpus()) cpu->mmu().recheck(first, size, privilege);
}

std::optional<std::uint64_t> Processors::system_call_msr(CpuIndex cpu, std::uint32_t number) const {
  const Cpu& from = *core_->cpus()[cpu];
  switch (number) {
    case BX_MSR_EFER:
      return from.efer.get32();
    case BX_MSR_STAR:
      return from.msr.star;
    case BX_MSR_LSTAR:
      return from.msr.lstar;
    case BX_MSR_CSTAR:
      return from.msr.cstar;
    case BX_MSR_FMASK:
      return from.msr.fmask;
    case BX_MSR_SYSENTER_CS:
      return from.msr.sysenter_cs_msr;
    case BX_MSR_SYSENTER_EIP:
      return from.msr.sysenter_eip_msr;
    default:
      return std::nullopt;
  }
}

void Processors::observe_steps(StepObserver* observer) {
  core_->observe_steps(observer);
}

void Processors::add_probe_bitcode(std::span<const std::byte> bitcode) {
  if (Jit* jit = core_->jit()) jit->add_probe_bitcode(bitcode);
}

InterruptProbeId Processors::add_interrupt_probe(InterruptProbe probe) {
  return core_->interrupt_probes().add(std::move(probe));
}

void Processors::remove_interrupt_probe(InterruptProbeId probe) {
  core_->interrupt_probes().remove(probe);
}

void Processors::visit(StateVisitor& visitor) {
  core_->visit(visitor);
}

Cache* Processors::cache() const {
  return core_->cache();
}

Escort& Processors::escort() const {
  return core_->escort();
}

EngineStatistics Processors::statistics() const {
  return core_->jit() != nullptr ? core_->jit()->statistics() : EngineStatistics{};
}

}  // namespace cpu
