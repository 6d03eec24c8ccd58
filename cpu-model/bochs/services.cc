// Connects the globals and hooks of Bochs's processor to the one live Core.
#include "cpu-model/bochs/services.h"

#include <array>
#include <cstdarg>
#include <cstdio>
#include <string_view>

#include "cpu-model/bochs/parameters.h"
#include "cpu-model/cache.h"
#include "cpu-model/core/core.h"
#include "cpu-model/core/mmu.h"
#include "cpu-model/core/models.h"
#include "param_names.h"

using cpu::Core;
using cpu::Cpu;

BX_CPU_C** bx_cpu_array = nullptr;
Bit8u bx_cpu_count = 0;
Bit32u apic_id_mask = 0xff;
bool simulate_xapic = true;
bx_debug_t bx_dbg = {};
logfunctions general_log;
logfunctions* genlog = &general_log;
jmp_buf BX_CPU_C::jmp_buf_env;

BochsSetting BochsSimulator::get_param_num(const char* name) {
  const std::string_view setting = name;
  const cpu::Model& model = Core::live().model();
  if (setting == BXPN_CPU_MODEL) return {.number = model.bochs_index};
  if (setting == BXPN_CPU_EXCLUDE_FEATURES) return {.text = model.hidden_features};
  if (setting == BXPN_CPU_NCORES) return {.number = bx_cpu_count};
  const bool one = setting == BXPN_CPU_NPROCESSORS || setting == BXPN_CPU_NTHREADS ||
                   setting == BXPN_RESET_ON_TRIPLE_FAULT;
  return {.number = one ? 1U : 0U};
}

bx_list_c* BochsSimulator::get_bochs_root() {
  return &Core::live().bochs_state();
}

Bit64u BochsSystem::time_ticks() {
  return Core::live().now().count();
}

int BochsSystem::register_timer_ticks(void* owner, void (*expired)(void*), Bit64u /*ticks*/,
                                      bool /*continuous*/, bool /*active*/, const char* /*name*/) {
  return static_cast<int>(Core::live().clock().add_timer([=] { expired(owner); }));
}

void BochsSystem::activate_timer_ticks(int timer, Bit64u ticks, bool /*continuous*/) {
  Core& core = Core::live();
  // A guest may ask for a deadline at the end of time.
  const cpu::Time delay = std::min(cpu::Time(ticks), cpu::Time::max() - core.now());
  core.clock().arm(static_cast<cpu::TimerId>(timer), core.now() + delay);
}

void BochsSystem::deactivate_timer(int timer) {
  Core::live().clock().disarm(static_cast<cpu::TimerId>(timer));
}

void BochsSystem::Reset(unsigned /*type*/) {
  Core& core = Core::live();
  core.bus().triple_fault(core.running().index());
  core.lower_limit(0);
}

void BochsMemory::readPhysicalPage(BX_CPU_C* cpu, bx_phy_address address, unsigned size,
                                   void* data) {
  Core::live().bus().read({cpu::Requester::Kind::kCpuStructure, cpu->bx_cpuid},
                          cpu::Physical(address), {static_cast<std::byte*>(data), size});
}

void BochsMemory::writePhysicalPage(BX_CPU_C* cpu, bx_phy_address address, unsigned size,
                                    void* data) {
  Core::live().bus().write({cpu::Requester::Kind::kCpuStructure, cpu->bx_cpuid},
                           cpu::Physical(address), {static_cast<std::byte*>(data), size});
}

Bit32u BochsDevices::inp(Bit16u port, unsigned size) {
  return Core::live().bus().read_port(port, size);
}

void BochsDevices::outp(Bit16u port, Bit32u value, unsigned size) {
  Core::live().bus().write_port(port, size, value);
}

Bit8u DEV_pic_iac() {
  return Core::live().bus().acknowledge_interrupt();
}

void DEV_ioapic_receive_eoi(Bit8u vector) {
  Core::live().bus().end_of_interrupt(vector);
}

// Of Bochs's logging only panics are compiled in. Each is something that the guest did.
logfunctions::logfunctions() : name(nullptr), prefix(nullptr), onoff{}, logio(nullptr) {}
logfunctions::~logfunctions() = default;
void logfunctions::put(const char* /*name*/, const char* /*prefix*/) {}

void logfunctions::panic(const char* fmt, ...) {
  std::array<char, 256> text{};
  va_list arguments;
  va_start(arguments, fmt);
  std::vsnprintf(text.data(), text.size(), fmt, arguments);
  va_end(arguments);
  Core::live().give_up(text.data());
}

void BX_CPU_C::debug(bx_address /*offset*/) {}
void BX_CPU_C::debug_disasm_instruction(bx_address /*offset*/) {}

namespace bochs_hooks {

void mode_changed(BX_CPU_C* cpu) {
  Cpu::of(cpu).note_mode();
}

void access_rights_changed(BX_CPU_C* cpu) {
  Cpu::of(cpu).mmu().select_view();
}

void cr3_loaded(BX_CPU_C* cpu, bool keep_tlb) {
  cpu::Mmu& mmu = Cpu::of(cpu).mmu();
  if (!keep_tlb) mmu.flush_context(mmu.context());
  mmu.select_view();
  Cpu::of(cpu).end_block();
}

void flush_pcid(BX_CPU_C* cpu, std::uint16_t pcid) {
  cpu::Mmu& mmu = Cpu::of(cpu).mmu();
  mmu.flush_context({mmu.context().vpid, pcid});
}

void flush_pcid_page(BX_CPU_C* cpu, std::uint16_t pcid, std::uint64_t address) {
  cpu::Mmu& mmu = Cpu::of(cpu).mmu();
  mmu.flush_page({mmu.context().vpid, pcid}, cpu::Virtual(address), cpu::Globals::kKeep);
}

void flush_vpid(BX_CPU_C* cpu, std::uint16_t vpid, bool keep_globals) {
  Cpu::of(cpu).mmu().flush_vpid(vpid, keep_globals ? cpu::Globals::kKeep : cpu::Globals::kFlush);
}

void flush_guests(BX_CPU_C* cpu) {
  Cpu::of(cpu).mmu().flush(cpu::Side::kGuests, cpu::Globals::kFlush);
}

void delivering_exception(BX_CPU_C* cpu) {
  // Real faults escalate to a triple fault long before this. A real processor would hang.
  constexpr unsigned kMostNested = 16;
  if (++Cpu::of(cpu).exceptions_raised > kMostNested) {
    Core::live().give_up("delivering a fault raises that fault again, without end");
  }
}

void interrupted(BX_CPU_C* cpu, Origin origin, std::uint8_t vector) {
  Core::live().interrupt_probes().show(
      Cpu::of(cpu), {cpu::Virtual(origin.rip), cpu::Virtual(origin.rsp), origin.user}, vector);
}

void returned_from_interrupt(BX_CPU_C* cpu, Origin origin) {
  Core::live().interrupt_probes().show(
      Cpu::of(cpu), {cpu::Virtual(origin.rip), cpu::Virtual(origin.rsp), origin.user},
      std::nullopt);
}

void spinning(BX_CPU_C* /*cpu*/) {
  Core::live().yield_turn();
}

void amend_cpuid(std::uint32_t leaf_number, cpuid_function_t* leaf) {
  cpu::amend_cpuid(leaf_number, bx_cpu_count, *leaf);
}

bool read_plain_msr(std::uint32_t index, std::uint64_t* value) {
  const auto found = cpu::plain_msr(index);
  *value = found.value_or(0);
  return found.has_value();
}

std::uint8_t random_byte() {
  return Core::live().bus().random_byte();
}

std::uint64_t cycles() {
  cpu::Cache* cache = Core::live().cache();
  return Core::live().now().count() +
         (cache != nullptr ? cache->misses() * cpu::Cache::kMissCycles : 0);
}

void flush_cache_line(std::uint64_t physical) {
  if (cpu::Cache* cache = Core::live().cache()) cache->flush(cpu::Physical(physical));
}

void flush_cache() {
  if (cpu::Cache* cache = Core::live().cache()) cache->flush();
}

}  // namespace bochs_hooks
