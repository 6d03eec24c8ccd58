// The part of sva::ControlFlow that is the same for every kernel: functions and fault fix-ups for
// each stretch of honest code, and what a breakpoint's handler may emulate. Each adapter derives
// from it, and names the functions that break the pairing of calls and returns.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "monitors/control-flow/function_table.h"
#include "monitors/guest_os.h"

namespace monitors {

// A fault at any of `sites` may resume at `target`.
struct Fixup {
  sva::VirtualRange sites;
  sva::Virtual target;
};

class KernelFlow : public sva::ControlFlow {
 public:
  KernelFlow(Hardware& hardware, GuestOs& os);

  virtual void visit(sva::StateVisitor& visitor);

  bool is_entry(sva::Virtual address) const override;
  void on_withdrawal(std::weak_ptr<std::function<void()>> forget) const final;
  bool may_jump(sva::Virtual from, sva::Virtual target) const override;
  bool is_thunk(sva::Virtual address) const override { return role_at(address) == Role::kThunk; }
  bool is_return_thunk(sva::Virtual address) const final;
  sva::Register retpoline_register(sva::Virtual address) const override;
  std::vector<sva::Virtual> thread_switches() const override;
  std::vector<sva::Virtual> stack_resets() const override { return {}; }
  bool starts_thread(sva::Virtual target) const final;
  bool ends_thread(std::span<const sva::Frame> frames) const final;
  std::vector<sva::Frame> open_frames() const final;
  Resumption resumption(const sva::Frame& interrupt, sva::Virtual target,
                        sva::Virtual stack) const override;

 protected:
  enum Vector : std::uint8_t {
    kDivideError = 0,
    kNmi = 2,
    kBreakpoint = 3,
    kDoubleFault = 8,
    kProtectionFault = 13,
    kPageFault = 14,
    kExceptions = 32,
  };
  static constexpr std::uint64_t kSlotSize = 8;
  static constexpr std::uint64_t kCallSize = 5;

  virtual Naming naming_of(const Symbol& symbol, bool in_image) const = 0;
  // Both are asked once, when the code is added. Sites must not overlap.
  virtual std::vector<Fixup> image_fixups() const = 0;
  virtual std::vector<Fixup> module_fixups(const LoadedModule& module) const = 0;
  // For each thread, the lowest address of its stack that may be in use.
  virtual std::vector<sva::Virtual> thread_stacks() const = 0;
  // Whether the kernel may have put a direct call of this, or a jump to it, in place of a
  // breakpoint.
  virtual bool is_patch_target(sva::Virtual address) const;
  virtual void on_released(sva::VirtualRange /*code*/) {}

  static bool is_fault(const sva::Frame& interrupt);
  const GuestOs& os() const { return os_; }
  const Piece* piece_at(sva::Virtual address) const;
  Role role_at(sva::Virtual address) const;
  bool is_start_of(Role role, sva::Virtual address) const;
  std::optional<sva::Virtual> fixup_for(sva::Virtual site) const;
  // Whether there is exactly one instruction from `first` up to `end`.
  bool is_one_instruction(sva::Virtual first, sva::Virtual end) const;
  // Whether a hypervisor calls a handler in this interrupt table, for an interrupt that made its
  // guest exit.
  bool relays_interrupt(sva::Virtual from, std::optional<sva::Virtual> table,
                        sva::Virtual target) const;
  void withdraw() const;

 private:
  struct Code {
    FunctionTable functions;  // of a module
    std::vector<Fixup> fixups;
  };

  void on_change(const Region& region, KernelMap::Change change);
  const FunctionTable* image_functions() const;
  void add_module(const Region& region, Code& code);
  const Code* code_at(sva::Virtual address) const;
  Resumption emulation(const sva::Frame& breakpoint, sva::Virtual target, sva::Virtual stack) const;

  Hardware& hardware_;
  GuestOs& os_;
  std::map<sva::Virtual, Code> code_;  // by the first byte of its region
  // Made from the kernel's symbols when first needed, so not state.
  mutable std::optional<FunctionTable> image_functions_;
  mutable std::vector<std::weak_ptr<std::function<void()>>> forgetters_;
  KernelMap::Subscription subscription_;
};

}  // namespace monitors
