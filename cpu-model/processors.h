// The machine's CPUs with their local APICs. Bochs's globals allow one instance at a time in a
// process. Every call belongs on the thread that calls `run`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/cache_geometry.h"
#include "cpu-model/clock.h"
#include "cpu-model/crossing_probe.h"
#include "cpu-model/engine.h"
#include "cpu-model/interrupt_probe.h"
#include "cpu-model/probe.h"
#include "cpu-model/state_visitor.h"

namespace cpu {

inline constexpr unsigned kMaxCpus = 8;
inline constexpr std::string_view kDefaultModel = "broadwell";
std::vector<std::string> model_names();

struct ProcessorOptions {
  unsigned count = 1;                              // APIC ids are 0 to count - 1
  std::string model = std::string(kDefaultModel);  // one of model_names()
  EngineOptions engine = {};
  std::optional<CacheGeometry> cache = std::nullopt;  // without one, no access takes time
};

// In encoding order.
enum Register : std::uint8_t {
  // clang-format off
  kRax, kRcx, kRdx, kRbx, kRsp, kRbp, kRsi, kRdi, kR8, kR9, kR10, kR11, kR12, kR13, kR14, kR15
  // clang-format on
};

struct Registers {
  std::array<std::uint64_t, 16> general;
  Virtual rip;  // from a probe or the bus: the instruction that is running
  std::uint64_t rflags, cr0, cr2, cr3, cr4, efer;
  Virtual fs_base, gs_base, kernel_gs_base, system_call_entry;
  unsigned privilege_level;
  bool in_vmx_guest;
  Virtual interrupt_table;
  bool in_64_bit_code;
};

// The part of those that is a program's own.
struct ThreadRegisters {
  std::array<std::uint64_t, 16> general;
  Virtual rip;
  std::uint64_t rflags;
  Virtual fs_base, gs_base;
};

inline ThreadRegisters thread_part_of(const Registers& all) {
  return {all.general, all.rip, all.rflags, all.fs_base, all.gs_base};
}

// What only a debugger asks for.
struct OtherRegisters {
  std::array<std::uint16_t, 6> selectors;        // ES, CS, SS, DS, FS, GS
  unsigned code_bits;                            // 16, 32 or 64
  std::array<std::array<std::byte, 10>, 8> x87;  // from the top of the stack
  std::uint16_t x87_control, x87_status, x87_tags, x87_opcode;
  std::uint64_t x87_instruction, x87_operand;
  std::array<std::array<std::byte, 32>, 16> vectors;
  std::uint32_t mxcsr;
  bool asleep;  // halted, or never started
};

// The x87, SSE and AVX registers, in a layout of our own. All zeros is their initial state.
using VectorState = std::array<std::byte, 640>;

class StepObserver {
 public:
  virtual ~StepObserver() = default;
  // The running CPU has taken any interrupt, and is about to fetch an instruction.
  virtual void before_instruction() = 0;
};

// Where direct boot starts CPU 0: flat 32-bit protected mode, paging and interrupts off.
struct EntryState {
  Physical entry;
  std::array<std::uint32_t, 8> general = {};
  std::uint16_t code_selector = 0x10;
  std::uint16_t data_selector = 0x18;
  Physical gdt = {};
  std::uint16_t gdt_limit = 0;
};

// What an I/O APIC or an MSI sends to the local APICs.
struct InterruptMessage {
  std::uint8_t vector;
  std::uint8_t delivery_mode;
  std::uint32_t destination;
  bool logical_destination;
  bool level_triggered;
};

class Cache;
class Core;
class Escort;

class Processors {
 public:
  // Leaves CPU 0 at the reset vector and the others waiting for a start-up interrupt. Adds timers
  // to the clock, but neither reads the time nor touches the bus.
  Processors(const ProcessorOptions& options, Bus& bus, Clock& clock);
  ~Processors();

  void start_at(const EntryState& state);

  enum class Stop : std::uint8_t { kAtLimit, kIdle };
  // Steps until position() is `limit`, or until every CPU waits for an interrupt. CPUs take turns
  // in fixed quanta, and where one call ends and the next begins makes no difference to the guest.
  // Exceptions from the bus and from probes pass through, and end the run.
  Stop run(Steps limit);
  // Lowers the limit of the `run` in progress. The step in progress always completes.
  void lower_limit(Steps limit);
  // Steps completed. Exact from the bus, the clock and probes too.
  Steps position() const;

  unsigned count() const;
  CpuIndex running() const;
  Registers registers(CpuIndex cpu) const;
  OtherRegisters other_registers(CpuIndex cpu) const;
  // These are about the running CPU, and for probes that are not shown a target.
  // If an instruction's probe moves RIP, the instruction does not run, and no further probe is
  // shown it.
  void set_registers(const ThreadRegisters& registers);
  void set_registers(const Registers& registers) { set_registers(thread_part_of(registers)); }
  VectorState vector_state() const;
  // Copies both out, and leaves the vector registers in their initial state.
  void save_thread(ThreadRegisters& registers, VectorState& vectors);
  void load_thread(const ThreadRegisters& registers, const VectorState& vectors);
  // Until the CPU leaves user mode, or a state is loaded. What it is granted as this owner, nobody
  // else can use.
  void set_owner(CpuIndex cpu, Owner owner);
  // EFER, or one of those that say where SYSCALL and SYSENTER go. Nothing for any other.
  std::optional<std::uint64_t> system_call_msr(CpuIndex cpu, std::uint32_t number) const;
  // Every CPU is halted with interrupts off, or was never started.
  bool halted_for_good() const;

  void set_interrupt_line(bool raised);           // the 8259's output, wired to CPU 0
  bool deliver(const InterruptMessage& message);  // false if no APIC accepted it

  // Drops code decoded from these bytes, which lie in one page. Cheap for frames without code.
  void memory_changed(Physical address, std::size_t size);
  // Takes back grants of Bus::direct. Each scans the fast-path TLBs (microseconds), so prefer one
  // call for a range. Safe from the bus and from probes.
  void revoke_direct_access(Physical first, std::uint64_t size);

  // Both are safe from the bus and from probes, and hold from the next instruction. Each throws
  // away the compiled code that its filter's address, if any, could match: they are for rare
  // events.
  ProbeId add_probe(const InstructionProbe& probe);
  void remove_probe(ProbeId probe);
  // Takes ProbeIds from the same stock. Neither adding nor removing one is safe from a mapping
  // probe.
  ProbeId add_mapping_probe(MappingProbe probe, VmxContext context = VmxContext::kRoot);
  // The same goes for these, from a crossing probe.
  ProbeId add_crossing_probe(CrossingProbe probe);
  // Has mapping probes shown the next use of these frames, or only the next from user mode, which
  // is much cheaper. Safe from the bus and from probes.
  void recheck_mappings(Physical first, std::uint64_t size, Privilege privilege);
  // While one is set, every step is interpreted alone. Safe from the bus, probes and the observer.
  void observe_steps(StepObserver* observer);
  // The bytes must outlive this object.
  void add_probe_bitcode(std::span<const std::byte> bitcode);
  // Neither is safe from an interrupt probe.
  InterruptProbeId add_interrupt_probe(InterruptProbe probe);
  void remove_interrupt_probe(InterruptProbeId probe);

  // Between calls to `run` only. Covers position, turn, registers, local APICs and TLBs. Loading
  // forgets direct grants but keeps decoded code: call `memory_changed` for RAM that is replaced.
  void visit(StateVisitor& visitor);

  Cache* cache() const;  // null unless the options have one
  Escort& escort() const;

  EngineStatistics statistics() const;

 private:
  std::unique_ptr<Core> core_;
};

}  // namespace cpu
