#include "policies/mmu/registers.h"

#include <algorithm>
#include <bit>
#include <string>

#include "policies/mmu/reports.h"

namespace policies::mmu_rules {
namespace {

struct Named {
  std::uint64_t value;
  std::string_view name;
};

constexpr std::uint64_t kWriteProtection = 1U << 16;
constexpr std::uint64_t kPaging = 1U << 31;
constexpr std::uint64_t kVmxOn = 1U << 13;
constexpr std::uint64_t kSmep = 1U << 20;
constexpr std::uint64_t kSmap = 1U << 21;
constexpr std::uint64_t kNoExecute = 1U << 11;
constexpr std::array kBits = {Named{kWriteProtection, "WP"}, Named{kPaging, "PG"},
                              Named{kSmep, "SMEP"}, Named{kSmap, "SMAP"}, Named{kNoExecute, "NXE"}};
constexpr std::uint64_t kFrameBits = 0x000f'ffff'ffff'f000;

constexpr std::uint32_t kEfer = 0xc000'0080;
constexpr std::array kMsrs = {Named{0xc000'0081, "STAR"},  Named{0xc000'0082, "LSTAR"},
                              Named{0xc000'0083, "CSTAR"}, Named{0xc000'0084, "FMASK"},
                              Named{0x174, "SYSENTER_CS"}, Named{0x176, "SYSENTER_EIP"}};

}  // namespace

void Registers::arm() {
  knows_roots_ =
      try_arming(context_, {"root-table"}, [this] { guest_.require(sva::Knowledge::kPageTables); });
  knows_entry_points_ = try_arming(context_, {"protection-bit", "syscall-msr"},
                                   [this] { guest_.require(sva::Knowledge::kEntryPoints); });
  const sva::ControlRegisters now = guest_.control_registers();
  pins_ = {
      .cr0 = now.cr0 & (kWriteProtection | kPaging),
      .cr4 = now.cr4 & (kSmep | kSmap),
      .efer = guest_.msr(kEfer).value_or(0) & kNoExecute,
      .interrupt_table = knows_entry_points_ ? guest_.interrupt_table().first : sva::Virtual()};
  for (std::size_t i = 0; i < kMsrs.size(); ++i) {
    pins_.msrs.at(i) = guest_.msr(static_cast<std::uint32_t>(kMsrs.at(i).value)).value_or(0);
  }

  using enum sva::InstructionClass;
  if (knows_roots_ || knows_entry_points_) {
    context_.probe<&Registers::on_control_register>(
        {.instruction_class = kControlRegisterWrite, .privilege = sva::Privilege::kKernel}, *this);
  }
  if (knows_entry_points_) {
    context_.probe<&Registers::on_msr>(
        {.instruction_class = kMsrWrite, .privilege = sva::Privilege::kKernel}, *this);
    context_.probe<&Registers::on_system_call>({.instruction_class = kSystemCall}, *this);
    context_.probe<&Registers::on_interrupt_table>({.instruction_class = kInterruptTableLoad},
                                                   *this);
  }
}

void Registers::visit(sva::StateVisitor& visitor) {
  visitor.field("pins", pins_);
  visitor.field("lent", lent_);
  visitor.field("starting", starting_);
}

sva::Verdict Registers::on_control_register(const sva::Instruction& write) {
  if (write.register_number == 3) {
    const sva::Physical frame(write.target & kFrameBits);
    if (!knows_roots_ || guest_.is_root_table(frame)) {
      return sva::Verdict::allow();
    }
    return context_.report({.rule = "root-table",
                            .physical = frame,
                            .detail = "CR3 is given " + in_hex(frame.value()) +
                                      ", which is no top-level table of this kernel"});
  }
  if (!knows_entry_points_ || (write.register_number != 0 && write.register_number != 4)) {
    return sva::Verdict::allow();
  }
  const sva::ControlRegisters now = guest_.control_registers();
  if (write.register_number == 4) {
    return keep_bits("CR4", pins_.cr4, now.cr4, write.target);
  }
  const std::uint64_t excused =
      guest_.may_clear_write_protection(write.address) ? kWriteProtection : 0;
  return keep_bits("CR0", pins_.cr0 & ~excused, now.cr0, write.target);
}

sva::Verdict Registers::on_msr(const sva::Instruction& write) {
  if (write.register_number == kEfer) {
    return keep_bits("EFER", pins_.efer, guest_.msr(kEfer).value_or(0), write.target);
  }
  return std::ranges::count(kMsrs, write.register_number, &Named::value) == 0
             ? sva::Verdict::allow()
             : vet_system_call_msr(write);
}

sva::Verdict Registers::on_system_call(const sva::Instruction& call) {
  return lent_[call.cpu % kMaxCpus] == 0 ? sva::Verdict::allow() : deny_system_call();
}

// A processor that comes online passes through other tables on its way to the kernel's. An empty
// table only resets the machine.
sva::Verdict Registers::on_interrupt_table(const sva::Instruction& load) {
  const sva::Virtual table(load.target);
  const std::uint64_t cpu = std::uint64_t{1} << (load.cpu % kMaxCpus);
  const auto own = guest_.own_interrupt_table(load.cpu);
  if (table == (own ? own->first : pins_.interrupt_table)) {
    starting_ &= ~cpu;
    return sva::Verdict::allow();
  }
  if ((guest_.control_registers().cr0 & kPaging) == 0) {
    starting_ |= cpu;
  }
  if ((starting_ & cpu) != 0 || load.register_number == 0) {
    return sva::Verdict::allow();
  }
  return context_.report({.rule = "idt",
                          .address = table,
                          .detail = "the interrupt table is moved to " + place(guest_, table)});
}

// A bit is held only once it is set, because a processor that comes online starts without it.
sva::Verdict Registers::keep_bits(std::string_view name, std::uint64_t pinned, std::uint64_t before,
                                  std::uint64_t after) {
  const std::uint64_t cleared = pinned & before & ~after;
  if (cleared == 0) {
    return sva::Verdict::allow();
  }
  std::string detail = "a write that clears";
  for (const Named& bit : kBits) {
    if ((cleared & bit.value) != 0) {
      detail.append(" ").append(name).append(".").append(bit.name);
    }
  }
  return context_.report({.rule = "protection-bit", .detail = detail});
}

// KVM leaves its guest's values in these until it returns to user mode. So under VMX a write is
// let through, and the system calls that it would divert are not.
sva::Verdict Registers::vet_system_call_msr(const sva::Instruction& write) {
  const auto msr = std::ranges::find(kMsrs, write.register_number, &Named::value);
  const auto index = static_cast<std::size_t>(msr - kMsrs.begin());
  std::uint8_t& lent = lent_[write.cpu % kMaxCpus];
  if (write.target ==
      guest_.own_msr(write.cpu, write.register_number).value_or(pins_.msrs.at(index))) {
    lent &= ~(1U << index);
    return sva::Verdict::allow();
  }
  if ((guest_.control_registers().cr4 & kVmxOn) != 0) {
    lent |= 1U << index;
    return sva::Verdict::allow();
  }
  const sva::Virtual target(write.target);
  return context_.report(
      {.rule = "syscall-msr",
       .address = target,
       .detail = std::string(msr->name) + " is set to " + place(guest_, target)});
}

sva::Verdict Registers::deny_system_call() {
  return context_.report({.rule = "syscall-msr",
                          .detail = "a system call is made while an MSR would divert it",
                          .denial = sva::Denial::kFault});
}

}  // namespace policies::mmu_rules
