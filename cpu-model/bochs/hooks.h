// What our patches make Bochs call. It stands in for Bochs's instrument.h, which cpu.h includes.
#pragma once

#include <cstdint>

#include "no_instrumentation.h"

class BX_CPU_C;
struct cpuid_function_t;

namespace bochs_hooks {

// The mode, the privilege level, or which instruction sets are usable may have changed.
void mode_changed(BX_CPU_C* cpu);
// EFLAGS.AC or alignment checking may have changed.
void access_rights_changed(BX_CPU_C* cpu);
void cr3_loaded(BX_CPU_C* cpu, bool keep_tlb);
void flush_pcid(BX_CPU_C* cpu, std::uint16_t pcid);
void flush_pcid_page(BX_CPU_C* cpu, std::uint16_t pcid, std::uint64_t address);
void flush_vpid(BX_CPU_C* cpu, std::uint16_t vpid, bool keep_globals);
void flush_guests(BX_CPU_C* cpu);
void delivering_exception(BX_CPU_C* cpu);
struct Origin {
  std::uint64_t rip;
  std::uint64_t rsp;
  bool user;
};
void interrupted(BX_CPU_C* cpu, Origin origin, std::uint8_t vector);
void returned_from_interrupt(BX_CPU_C* cpu, Origin origin);
void spinning(BX_CPU_C* cpu);
void amend_cpuid(std::uint32_t leaf_number, cpuid_function_t* leaf);
// False if there is no such register.
bool read_plain_msr(std::uint32_t index, std::uint64_t* value);
std::uint8_t random_byte();
// What the TSC counts.
std::uint64_t cycles();
void flush_cache_line(std::uint64_t physical);
void flush_cache();

#ifdef SVA_BITCODE
// Only 64-bit code is compiled, so the bitcode needs no other mode's paths.
struct CpuMode {
  static constexpr unsigned kLong64 = 4;
  operator unsigned() const { return kLong64; }
  void operator=(unsigned mode);  // has no body, so it is a side exit
  unsigned unused;
};
// The JIT turns this into a branch of its own.
void branch_taken(BX_CPU_C* cpu) asm("sva_branch_taken");
#else
using CpuMode = unsigned;
// Our blocks end at every 64-bit branch, taken or not.
inline void branch_taken(BX_CPU_C* /*cpu*/) {}
#endif

}  // namespace bochs_hooks

#undef BX_INSTR_CLFLUSH
#define BX_INSTR_CLFLUSH(cpu_id, linear, physical) bochs_hooks::flush_cache_line(physical)
#undef BX_INSTR_CACHE_CNTRL
#define BX_INSTR_CACHE_CNTRL(cpu_id, what) bochs_hooks::flush_cache()
