// cfi: the kernel's control flow stays on the edges that its code has.
//
//   indirect-call     An indirect call reaches a function's entry.
//   indirect-jump     An indirect jump stays in its function, or reaches an entry.
//   return            A return goes to its own caller, from the slot that the call wrote.
//   interrupt-return  An interrupt of the kernel ends at the interrupted point, or an honest
//   fix-up.
//
// Each on_* method is inlined by the JIT. It settles the common case from a shadow stack and a
// cache, and otherwise calls a judge_* method before it has stored anything.
#include "policies/cfi/cfi.h"

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "policies/cfi/shadow_stacks.h"
#include "policies/cfi/verdict_cache.h"
#include "sva/text.h"

namespace policies {
namespace {

using sva::Frame;
using sva::Instruction;
using sva::Verdict;
using sva::Virtual;

constexpr std::uint64_t kSlotSize = 8;
constexpr std::uint64_t kCallSize = 5;
constexpr std::uint64_t kIretSize = 2;
constexpr std::uint64_t kRetpolineSize = 32;
// Beyond so many, their registers repeat.
constexpr std::size_t kMostRetpolines = 64;
// An IRET's frame, and the padding that aligns it.
constexpr std::uint64_t kIretFrameSize = 7 * kSlotSize;

Virtual stack_of(const Instruction& instruction) {
  return Virtual(instruction.registers[sva::kRsp]);
}

Frame frame_of(const Instruction& call) {
  return {.stack = stack_of(call) - kSlotSize,
          .resumes_at = call.next,
          .running = Virtual(call.target)};
}

// Its return must go to the target, and nowhere else.
Frame frame_of_retpoline(const Instruction& call, Virtual target) {
  Frame frame = frame_of(call);
  frame.resumes_at = target;
  return frame;
}

// Kernels fill the return predictor with calls over one byte, and drop the addresses that they
// push. Such a call gets no frame, so it allows no return.
bool may_be_stuffing(const Instruction& call) {
  return Virtual(call.target) - call.next == 1;
}

void note_running(ShadowStack& stack, Virtual code) {
  if (!stack.newest().is_interrupt()) {
    stack.newest().running = code;
  }
}

}  // namespace

class Cfi final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    context_ = &context;
    flow_ = &context.guest().control_flow();
    retpolines_ = flow_->retpolines();
    for (std::size_t i = 0; i < kMostRetpolines; ++i) {
      retpoline_registers_.at(i) =
          flow_->retpoline_register(retpolines_.first + (i * kRetpolineSize));
    }
    switches_ = flow_->thread_switches();
    flow_->on_withdrawal(forget_);
    stacks_.inherit(flow_->open_frames());

    using enum sva::InstructionClass;
    const auto in_kernel = [](sva::InstructionClass kind) {
      return sva::ProbeFilter{.instruction_class = kind, .privilege = sva::Privilege::kKernel};
    };
    context.probe<&Cfi::on_call>(in_kernel(kCall), *this);
    context.probe<&Cfi::on_indirect_call>(in_kernel(kIndirectCall), *this);
    context.probe<&Cfi::on_indirect_jump>(in_kernel(kIndirectJump), *this);
    context.probe<&Cfi::on_return>(in_kernel(kReturn), *this);
    for (const Virtual entry : switches_) {
      context.probe<&Cfi::on_switch>({.address = entry, .privilege = sva::Privilege::kKernel},
                                     *this);
    }
    for (const Virtual place : flow_->stack_resets()) {
      context.probe<&Cfi::on_reset>({.address = place, .privilege = sva::Privilege::kKernel},
                                    *this);
    }
    context.probe_interrupts([this](const sva::InterruptTransfer& transfer) {
      return transfer.vector ? note_interrupt(transfer) : judge_iret(transfer);
    });
  }

  void visit(sva::StateVisitor& visitor) override { stacks_.visit(visitor); }

  Verdict on_call(const Instruction& call) {
    ShadowStack& stack = stacks_.of(call.cpu);
    if (is_retpoline(call)) {
      return on_retpoline(stack, call);
    }
    if (may_be_stuffing(call)) {
      return stuffing_.contains(call.address) ? Verdict::allow() : judge_call(call);
    }
    if (!stack.has_room()) {
      return judge_call(call);
    }
    stack.push_into_room(frame_of(call));
    return Verdict::allow();
  }

  Verdict on_indirect_call(const Instruction& call) {
    ShadowStack& stack = stacks_.of(call.cpu);
    if (!entries_.contains(Virtual(call.target)) || !stack.has_room()) {
      return judge_indirect_call(call);
    }
    stack.push_into_room(frame_of(call));
    return Verdict::allow();
  }

  Verdict on_indirect_jump(const Instruction& jump) {
    const Virtual target(jump.target);
    if (!entries_.contains(target) && !jumps_.contains({jump.address, target})) {
      return judge_indirect_jump(jump);
    }
    note_running(stacks_.of(jump.cpu), target);
    return Verdict::allow();
  }

  Verdict on_return(const Instruction& ret) {
    ShadowStack& stack = stacks_.of(ret.cpu);
    const Frame& frame = stack.newest();
    const Virtual target(ret.target);
    if (frame.stack != stack_of(ret) || frame.resumes_at != target || frame.is_interrupt()) {
      return judge_return(stack, ret.address, stack_of(ret), target);
    }
    stack.pop();
    return Verdict::allow();
  }

  // It may be reached by a direct jump, which nothing else sees.
  Verdict on_switch(const Instruction& entry) {
    ShadowStack& stack = stacks_.of(entry.cpu);
    if (stack.empty()) {
      return judge_switch(entry);
    }
    note_running(stack, entry.address);
    return Verdict::allow();
  }

  // Whoever comes here by a dishonest road only loses the right to return.
  Verdict on_reset(const Instruction& instruction) {
    stacks_.of(instruction.cpu).clear();
    return Verdict::allow();
  }

 private:
  // It skips an INT3, or before Linux 6.2 a loop. The distance is a constant in compiled code, so
  // other calls pay nothing for this.
  [[gnu::always_inline]] bool is_retpoline(const Instruction& call) const {
    constexpr std::uint64_t kLoopSize = 7;
    const std::uint64_t skipped = Virtual(call.target) - call.next;
    return (skipped == 1 || skipped == kLoopSize) && retpolines_.contains(call.address);
  }

  // Settled here, where its register names the target, so that no return need know of retpolines.
  [[gnu::always_inline]] Verdict on_retpoline(ShadowStack& stack, const Instruction& call) {
    const Virtual target = retpoline_target(call);
    if (!entries_.contains(target) || !stack.has_room()) {
      return judge_call(call);
    }
    note_running(stack, target);
    stack.push_into_room(frame_of_retpoline(call, target));
    return Verdict::allow();
  }

  Virtual retpoline_target(const Instruction& call) const {
    const std::uint64_t thunk = (call.address - retpolines_.first) / kRetpolineSize;
    return Virtual(
        call.registers[retpoline_registers_[thunk % kMostRetpolines] % call.registers.size()]);
  }

  bool is_entry(Virtual target) {
    if (entries_.contains(target)) {
      return true;
    }
    const bool found = flow_->is_entry(target);
    if (found) {
      entries_.add(target);
    }
    return found;
  }

  [[gnu::noinline]] Verdict judge_call(const Instruction& call) {
    ShadowStack& stack = stacks_.of(call.cpu);
    if (is_retpoline(call) && is_entry(retpoline_target(call))) {
      note_running(stack, retpoline_target(call));
      stack.push(frame_of_retpoline(call, retpoline_target(call)));
    } else if (!may_be_stuffing(call) || is_retpoline(call) || is_entry(Virtual(call.target))) {
      stack.push(frame_of(call));
    } else {
      stuffing_.add(call.address);
    }
    return Verdict::allow();
  }

  [[gnu::noinline]] Verdict judge_switch(const Instruction& entry) {
    if (auto inherited = stacks_.take_inherited_call(stack_of(entry))) {
      inherited->running = entry.address;
      stacks_.of(entry.cpu).push(*inherited);
    }
    return Verdict::allow();
  }

  [[gnu::noinline]] Verdict judge_indirect_call(const Instruction& call) {
    ShadowStack& stack = stacks_.of(call.cpu);
    const Verdict verdict = check_call(stack.frames(), call.address, Virtual(call.target));
    if (verdict.allows()) {
      stack.push(frame_of(call));
    }
    return verdict;
  }

  [[gnu::noinline]] Verdict judge_indirect_jump(const Instruction& jump) {
    ShadowStack& stack = stacks_.of(jump.cpu);
    const Virtual target(jump.target);
    if (flow_->is_thunk(jump.address)) {
      return judge_thunk(stack, target);
    }
    const Verdict verdict = check_jump(jump.address, target);
    if (verdict.allows()) {
      note_running(stack, target);
    }
    return verdict;
  }

  // The newest frame tells whether the thunk was called, or else which function jumped to it.
  Verdict judge_thunk(ShadowStack& stack, Virtual target) {
    const Frame& frame = stack.newest();
    const Verdict verdict = flow_->is_thunk(frame.running)
                                ? check_call(stack.frames().first(stack.frames().size() - 1),
                                             frame.resumes_at - kCallSize, target)
                                : check_jump(frame.running, target);
    if (verdict.allows()) {
      note_running(stack, target);
    }
    return verdict;
  }

  Verdict check_call(std::span<const Frame> frames, Virtual from, Virtual target) {
    if (is_entry(target) || flow_->may_call(frames, from, target)) {
      return Verdict::allow();
    }
    return deny("indirect-call", from, target,
                "call of " + name_of(target) + ", which is not a function's entry");
  }

  Verdict check_jump(Virtual from, Virtual target) {
    if (is_entry(target) || jumps_.contains({from, target})) {
      return Verdict::allow();
    }
    if (flow_->may_jump(from, target)) {
      jumps_.add({from, target});
      return Verdict::allow();
    }
    return deny("indirect-jump", from, target,
                "jump to " + name_of(target) + ", which is neither in this function nor an entry");
  }

  bool is_switch(const Frame& frame) const {
    return std::ranges::count(switches_, frame.running) != 0;
  }

  void park(std::span<const Frame> frames) {
    if (!flow_->ends_thread(frames)) {
      stacks_.park(frames);
    }
  }

  // FreeBSD lets go of a thread before the switch from it has returned, so another CPU may resume
  // it first. The CPU that it left keeps a frame for that switch, which allows no return.
  void park_early(Virtual slot) {
    for (ShadowStack& other : stacks_.running()) {
      const auto frames = other.frames();
      const auto left = std::ranges::find_if(
          frames, [&](const Frame& frame) { return frame.stack == slot && is_switch(frame); });
      if (left != frames.end()) {
        park({frames.begin(), left + 1});
        std::vector rest(left, frames.end());
        rest.front() = {.stack = {}, .resumes_at = {}, .running = left->running};
        return other.assign(rest);
      }
    }
  }

  [[gnu::noinline]] Verdict judge_return(ShadowStack& stack, Virtual from, Virtual slot,
                                         Virtual target) {
    if (stack.newest().stack != slot && is_switch(stack.newest())) {
      park(stack.frames());
      stacks_.unpark(slot, stack);
      if (stack.empty()) {
        park_early(slot);
        stacks_.unpark(slot, stack);
      }
      if (stack.empty() && flow_->starts_thread(target)) {
        return Verdict::allow();
      }
    }
    if (const auto inherited = stack.empty() ? stacks_.take_inherited_call(slot) : std::nullopt) {
      stack.push(*inherited);
    }
    if (const auto ended = flow_->frames_ended(stack.frames(), slot, target)) {
      stack.pop(*ended);
      return Verdict::allow();
    }
    const Frame frame = stack.newest();
    const bool is_own_slot = frame.stack == slot && !frame.is_interrupt();
    if (is_own_slot && frame.resumes_at == target) {
      stack.pop();
      return Verdict::allow();
    }
    if (is_own_slot && retpolines_.contains(frame.resumes_at)) {
      stack.pop();
      return judge_thunk(stack, target);
    }
    return deny_return(stack, from, slot, target);
  }

  Verdict deny_return(ShadowStack& stack, Virtual from, Virtual slot, Virtual target) {
    const Frame frame = stack.newest();
    std::string detail = "return to " + name_of(target);
    if (frame.is_interrupt()) {
      detail += ", with no call to return from";
    } else if (frame.resumes_at != target) {
      detail += " instead of " + name_of(frame.resumes_at);
    } else {
      detail += " with the stack at " + in_hex(slot) + " instead of " + in_hex(frame.stack);
    }
    const Verdict verdict =
        deny("return", flow_->is_return_thunk(from) ? frame.running : from, target, detail);
    // In an audit the return happens. Keep in step, so that one attack is one violation.
    const auto frames = stack.frames();
    const auto left = std::ranges::find(frames.rbegin(), frames.rend(), slot, &Frame::stack);
    if (verdict.allows() && !frame.is_interrupt()) {
      stack.pop(left == frames.rend() ? 1 : left - frames.rbegin() + 1);
    }
    return verdict;
  }

  Verdict note_interrupt(const sva::InterruptTransfer& interrupt) {
    ShadowStack& stack = stacks_.of(interrupt.cpu);
    const bool is_denial = std::exchange(is_denying_iret_, false);
    if (interrupt.from.user) {
      stack.clear();
    } else if (!is_denial) {  // the place that was denied must not become one to return to
      stack.push({.stack = interrupt.from.stack,
                  .resumes_at = interrupt.from.code,
                  .running = Virtual(interrupt.vector.value_or(0))});
    }
    return Verdict::allow();
  }

  Verdict judge_iret(const sva::InterruptTransfer& iret) {
    ShadowStack& stack = stacks_.of(iret.cpu);
    if (iret.to.user) {
      return judge_exit(stack, iret);
    }
    const bool is_to_itself = iret.to.code == iret.from.code + kIretSize;
    if (stack.empty() && !is_to_itself) {
      inherit_for(stack, iret);
    }
    const Frame frame = stack.newest();
    const bool ends_interrupt = !stack.empty() && frame.is_interrupt();
    // Outside a handler, an IRET serves to serialise, or as a return.
    const bool is_return = !frame.is_interrupt() && iret.to.code == frame.resumes_at &&
                           iret.to.stack - frame.stack <= kIretFrameSize;
    if (is_return) {
      stack.pop();
    }
    const Verdict verdict = ends_interrupt ? resume(stack, iret)
                            : is_return || is_to_itself
                                ? Verdict::allow()
                                : deny_iret(iret, ", with no interrupt to return from");
    is_denying_iret_ = !verdict.allows();
    return verdict;
  }

  // A fault of this very IRET is put down to the user, so only that interrupt may end in user mode.
  Verdict judge_exit(ShadowStack& stack, const sva::InterruptTransfer& iret) {
    const Frame frame = stack.newest();
    const bool abandons_kernel =
        !stack.empty() && frame.is_interrupt() && frame.resumes_at != iret.from.code;
    stack.clear();
    return abandons_kernel
               ? deny_iret(iret, " in user mode instead of " + name_of(frame.resumes_at),
                           frame.resumes_at)
               : Verdict::allow();
  }

  // A handler may have emulated a push or a pop.
  void inherit_for(ShadowStack& stack, const sva::InterruptTransfer& iret) {
    for (const Virtual saved :
         {iret.to.stack, iret.to.stack + kSlotSize, iret.to.stack - kSlotSize}) {
      if (const auto interrupt = stacks_.take_inherited_interrupt(saved)) {
        stack.push(*interrupt);
        return;
      }
    }
    if (const auto call = stacks_.take_inherited_call(iret.to.stack - kSlotSize)) {
      stack.push(*call);
    }
  }

  Verdict resume(ShadowStack& stack, const sva::InterruptTransfer& iret) {
    using enum sva::ControlFlow::Resumption;
    const Frame interrupt = stack.newest();
    const auto [target, pointer, user] = iret.to;
    const auto kind = target == interrupt.resumes_at && pointer == interrupt.stack
                          ? kFixup
                          : flow_->resumption(interrupt, target, pointer);
    stack.pop(kind == kRepeat ? 0 : 1);
    switch (kind) {
      case kFixup:
      case kRepeat:
        break;
      case kJump:
        note_running(stack, target);
        break;
      case kCall:
        stack.push({.stack = pointer,
                    .resumes_at = context_->guest().read<Virtual>(pointer).value_or(Virtual()),
                    .running = target});
        break;
      case kReturn:
        return judge_return(stack, interrupt.resumes_at - 1, interrupt.stack, target);
      case kForbidden:
        return deny_iret(iret,
                         target != interrupt.resumes_at
                             ? " instead of " + name_of(interrupt.resumes_at)
                             : " with the stack at " + in_hex(pointer) + " instead of " +
                                   in_hex(interrupt.stack),
                         interrupt.resumes_at);
    }
    return Verdict::allow();
  }

  Verdict deny_iret(const sva::InterruptTransfer& iret, const std::string& why,
                    std::optional<Virtual> interrupted = std::nullopt) {
    return deny("interrupt-return", interrupted.value_or(iret.from.code), iret.to.code,
                "return from interrupt to " + name_of(iret.to.code) + why);
  }

  // Where the frame names no code, the instruction itself takes the blame.
  Verdict deny(std::string_view rule, Virtual blamed, Virtual target, std::string detail) {
    return context_->report(
        {.rule = rule,
         .address = target,
         .detail = std::move(detail),
         .denial = sva::Denial::kFault,
         .on_behalf_of = blamed > Frame::kUnknown ? std::optional(blamed) : std::nullopt});
  }

  static std::string in_hex(Virtual address) { return sva::in_hex(address.value()); }
  std::string name_of(Virtual address) const { return sva::place(context_->guest(), address); }

  ShadowStacks stacks_;
  sva::VirtualRange retpolines_;
  std::array<sva::Register, kMostRetpolines> retpoline_registers_ = {};
  std::vector<Virtual> switches_;
  VerdictCache<Virtual> entries_;
  VerdictCache<Virtual> stuffing_;
  VerdictCache<Edge> jumps_;
  std::shared_ptr<std::function<void()>> forget_ = std::make_shared<std::function<void()>>([this] {
    entries_.clear();
    stuffing_.clear();
    jumps_.clear();
  });
  bool is_denying_iret_ = false;  // only until the fault is delivered, in the same step
  sva::Context* context_ = nullptr;
  const sva::ControlFlow* flow_ = nullptr;
};

sva::PolicyDefinition cfi() {
  return {
      .name = "cfi",
      .summary = "the kernel's calls, jumps and returns go only where its code meant them to",
      .make = [] { return std::make_unique<Cfi>(); },
      .rules = {
          {"indirect-call", "An indirect call in the kernel reaches only a function's entry."},
          {"indirect-jump",
           "An indirect jump in the kernel reaches only its own function, or a function's entry."},
          {"return", "Each return in the kernel goes to its own caller, on its own stack."},
          {"interrupt-return",
           "A return from an interrupt of the kernel goes to the interrupted point, or to the "
           "kernel's own fix-up for it."}}};
}

}  // namespace policies
