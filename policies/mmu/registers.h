// The rules on the processor's registers: root-table, protection-bit, syscall-msr, and the address
// of idt. A denied instruction does nothing, so the register keeps its value.
#pragma once

#include <array>
#include <cstdint>

#include "sva/policy.h"

namespace policies::mmu_rules {

class Registers {
 public:
  explicit Registers(sva::Context& context) : context_(context), guest_(context.guest()) {}

  void arm();

  void visit(sva::StateVisitor& visitor);

  sva::Verdict on_control_register(const sva::Instruction& write);
  sva::Verdict on_msr(const sva::Instruction& write);
  sva::Verdict on_system_call(const sva::Instruction& call);
  sva::Verdict on_interrupt_table(const sva::Instruction& load);

 private:
  static constexpr std::size_t kMsrCount = 6;
  static constexpr std::size_t kMaxCpus = 64;

  // As they were at the end of boot.
  struct Pins {
    std::uint64_t cr0 = 0, cr4 = 0, efer = 0;
    sva::Virtual interrupt_table;
    std::array<std::uint64_t, kMsrCount> msrs = {};
  };

  sva::Verdict keep_bits(std::string_view name, std::uint64_t pinned, std::uint64_t before,
                         std::uint64_t after);
  [[gnu::noinline]] sva::Verdict vet_system_call_msr(const sva::Instruction& write);
  [[gnu::noinline]] sva::Verdict deny_system_call();

  sva::Context& context_;
  const sva::Guest& guest_;
  bool knows_roots_ = false;
  bool knows_entry_points_ = false;
  Pins pins_;
  // For each CPU, a bit for each system-call MSR that holds a VMX guest's value.
  std::array<std::uint8_t, kMaxCpus> lent_ = {};
  std::uint64_t starting_ = 0;  // a bit for each CPU that is coming online
};

}  // namespace policies::mmu_rules
