// One processor: Bochs's, with what our run loop and memory paths keep beside it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "cpu-model/address.h"
#include "cpu-model/bochs/bochs_cpu.h"
#include "cpu-model/bus.h"
#include "cpu-model/cache_trace.h"
#include "cpu-model/core/fast_tlb.h"
#include "cpu-model/core/mode.h"
#include "cpu-model/crossing_probe.h"
#include "cpu-model/state_visitor.h"

namespace cpu {

class Core;
class Mmu;
struct EntryState;
struct Registers;

class Cpu : public BX_CPU_C {
 public:
  Cpu(Core& owner, CpuIndex index);
  ~Cpu() override;
  // Zeroed, because Bochs leaves fields that are part of the state uninitialised.
  static void* operator new(std::size_t size, std::align_val_t alignment);

  // Every BX_CPU_C is a Cpu.
  static Cpu& of(BX_CPU_C* cpu) { return *static_cast<Cpu*>(cpu); }

  CpuIndex index() const { return bx_cpuid; }
  Mmu& mmu() { return *mmu_; }
  Bit64u& reg(unsigned number) { return gen_reg[number].rrx; }
  Bit64u& rip() { return reg(BX_64BIT_REG_RIP); }
  Virtual linear_rip() { return Virtual(get_laddr(BX_SEG_REG_CS, rip())); }

  // Sends either engine back to the dispatcher after this instruction. The guest cannot tell.
  void end_block() { async_event |= BX_ASYNC_EVENT_STOP_TRACE; }
  // Withdraws that request, and says whether the CPU has an event of its own to look at.
  bool has_event() { return (async_event &= ~BX_ASYNC_EVENT_STOP_TRACE) != 0; }
  void note_mode();
  bool is_host_user() const { return user_pl && !in_vmx_guest; }
  // Wakes the CPU if it has cause to.
  bool awake() { return activity_state == BX_ACTIVITY_STATE_ACTIVE || !handleWaitForEvent(); }

  bool is_apic_page(Physical frame);

  // The slow paths behind linear_access.h. They raise the guest's faults.
  struct Operand {
    unsigned size;
    unsigned alignment;
    Bit32u checked_bits;  // of the address, when alignment checking is on
  };
  void read_slowly(unsigned segment, bx_address address, Operand operand, unsigned bochs_access,
                   void* data);
  void write_slowly(unsigned segment, bx_address address, Operand operand, unsigned level,
                    void* data);
  void write_modified_slowly(void* data, unsigned size);
  bx_address new_stack_address(bx_segment_reg_t& stack, Bit32u offset, unsigned size);

  void start_at(const EntryState& state);
  Registers registers();
  void visit(StateVisitor& visitor, bx_param_c& bochs_state);

  Core& core;
  const FastView* fast_view = &FastTlb::blank();
  CacheTrace* cache_trace = nullptr;  // if the machine has a cache
  Mode mode;
  // The value of `icount` at which this CPU must stop.
  std::uint64_t deadline = 0;
  // Between the two halves of a read-modify-write: where the fast path found the operand.
  bool modifying_directly = false;
  std::byte* modified = nullptr;
  // In this step, each while delivering the one before.
  unsigned exceptions_raised = 0;
  // How compiled code left (jit/entry.h).
  std::uint64_t region_exit = 0;
  // As crossing probes last heard, and what they are to hear next. Neither outlasts a step.
  bool settled_as_user = false;
  std::optional<Crossing> interrupt_from_user;

 private:
  std::unique_ptr<Mmu> mmu_;
};

}  // namespace cpu
