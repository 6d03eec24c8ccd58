#include "cpu-model/core/cpu.h"

#include <cstring>
#include <new>
#include <tuple>

#include "cpu-model/bochs/parameters.h"
#include "cpu-model/core/mmu.h"
#include "cpu-model/processors.h"
#include "cpu/apic.h"

namespace cpu {
namespace {

void visit_tree(StateVisitor& visitor, bx_param_c& node) {
  if (node.save != nullptr) {
    Bit64s value = node.save(node.device, &node);
    visitor.field(node.name, value);
    if (visitor.loading()) node.restore(node.device, &node, value);
  } else if (!node.storage.empty()) {
    visitor.bytes(node.name, node.storage);
  }
  for (const auto& child : node.children) visit_tree(visitor, *child);
}

}  // namespace

Cpu::Cpu(Core& owner, CpuIndex index)
    : BX_CPU_C(index), core(owner), mmu_(std::make_unique<Mmu>(*this, owner)) {}

Cpu::~Cpu() = default;

void* Cpu::operator new(std::size_t size, std::align_val_t alignment) {
  return std::memset(::operator new(size, alignment), 0, size);
}

void Cpu::note_mode() {
  // Bochs makes CS a data segment in real mode. A hypervisor that sees that once its guest has set
  // CR0.PE, and before the far jump, refuses to emulate any instruction there.
  Bit8u& code_type = sregs[BX_SEG_REG_CS].cache.type;
  if (in_vmx_guest && cpu_mode == BX_MODE_IA32_PROTECTED &&
      code_type == BX_DATA_READ_WRITE_ACCESSED) {
    code_type = BX_CODE_EXEC_READ_ACCESSED;
  }
  mode = Mode(fetchModeMask, user_pl, in_vmx_guest);
  mmu_->select_view();
  end_block();
}

bool Cpu::is_apic_page(Physical frame) {
  return lapic->is_selected(frame.value()) || is_virtual_apic_page(frame.value());
}

void Cpu::start_at(const EntryState& state) {
  constexpr Bit16u kFlatCode = 0xc09b;
  constexpr Bit16u kFlatData = 0xc093;
  constexpr Bit32u kProtectedWithCaching = 0x11;
  reset(BX_RESET_SOFTWARE);
  for (unsigned segment = 0; segment < std::size(sregs); ++segment) {
    const bool code = segment == BX_SEG_REG_CS;
    set_segment_ar_data(&sregs[segment], /*valid=*/true,
                        code ? state.code_selector : state.data_selector, 0, 0xffffffff,
                        code ? kFlatCode : kFlatData);
  }
  gdtr = {state.gdt.value(), state.gdt_limit};
  cr0.set32(kProtectedWithCaching);
  for (unsigned number = 0; number < state.general.size(); ++number) {
    reg(number) = state.general[number];
  }
  prev_rip = rip() = state.entry.value();
  handleCpuContextChange();
}

void Cpu::visit(StateVisitor& visitor, bx_param_c& bochs_state) {
  has_event();  // drops the one bit that depends on the engine
  if (visitor.loading()) {
    // Bochs loads the flags early, and would judge them by the mode that is being replaced.
    eflags = 0;
    efer.set32(0);
  }
  visit_tree(visitor, bochs_state);
  // What Bochs's own list leaves out.
  visitor.field("privilege-level", sregs[BX_SEG_REG_CS].selector.rpl);
  visitor.field("exception-type", last_exception_type);
  visitor.field("external-event", EXT);
  visitor.field("in-event", in_event);
  visitor.field("nmi-unblocking-iret", nmi_unblocking_iret);
  visitor.field("idt-vector", vmcs.idt_vector_info);
  visitor.field("idt-vector-error", vmcs.idt_vector_error_code);
  visitor.field("vm-functions", vmcs.vmfunc_ctrls);
  visitor.field("ept-root-list", vmcs.eptp_list_address);
  if (visitor.loading()) {
    prev_rip = rip();
    // Rebuilding what derives from the registers also disturbs these.
    const auto events = std::tuple(async_event, pending_event, event_mask);
    handleCpuContextChange();
    mmu_->set_owner(Owner::kNobody);
    settled_as_user = is_host_user();
    std::tie(async_event, pending_event, event_mask) = events;
  }
  mmu_->visit(visitor);
}

}  // namespace cpu
