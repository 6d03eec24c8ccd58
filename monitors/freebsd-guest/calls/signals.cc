// The calls about signals, and those that save and load a thread's registers.
#include <array>

#include "monitors/freebsd-guest/calls/abi.h"
#include "monitors/freebsd-guest/calls/decoders.h"

namespace monitors::freebsd_guest::calls {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

sva::VirtualRange context_at(sva::Virtual first) {
  return {.first = first, .size = abi::kUsedContextSize};
}

void return_from_handler(Call& call, sva::Virtual context) {
  call.show_instead(abi::kSigreturn, {context.value()});
  call.result.effect = {.kind = kSignalReturn,
                        .range = {.first = context, .size = abi::kMaskSize},
                        .address = context - abi::kContextInFrame};
}

}  // namespace

void signal_action(Call& call) {
  struct Action {
    sva::Virtual handler;
    std::uint32_t flags;
    std::array<std::uint32_t, 4> mask;
  };
  constexpr std::uint32_t kOnStack = 1;
  constexpr sva::Virtual kLastConstant{3};
  // Programs put the old handler back later, so the kernel must not make one up.
  if (call[2] != 0 && call[2] < kUserEnd) {
    call.result.buffers.push_back({.bytes = {.first = call.address(2), .size = kLong},
                                   .direction = kOut,
                                   .largest_value = kLastConstant.value(),
                                   .takes_handlers = 1});
    call.bytes(call.address(2) + kLong, sizeof(Action) - kLong, kOut);
  }
  const auto action = call.structure<Action>(call.address(1));
  if (!action || action->handler <= kLastConstant) return;
  call.result.effect = {.kind = kHandler,
                        .flags = flag_if((action->flags & kOnStack) != 0, Effect::kOnSignalStack),
                        .address = action->handler,
                        .value = call.word(0)};
}

void signal_stack(Call& call) {
  struct Stack {
    sva::VirtualRange bytes;
    std::uint32_t flags;
  };
  constexpr std::uint32_t kDisable = 4;
  call.bytes(call.address(1), sizeof(Stack), kOut);
  if (const auto stack = call.structure<Stack>(call.address(0))) {
    call.result.effect = {
        .kind = kSignalStack,
        .range = (stack->flags & kDisable) != 0 ? sva::VirtualRange() : stack->bytes};
  }
}

// A thread blocks signals by counting in this word, where the kernel notes that one is pending.
void fast_block(Call& call) {
  enum : std::uint8_t { kSet = 1, kUnset = 3 };
  if (call.word(0) == kUnset) call.result.effect = {.kind = kLend};
  if (call.word(0) == kSet) {
    call.result.effect = {.kind = kLend, .range = {.first = call.address(1), .size = kInt}};
  }
}

void get_context(Call& call) {
  if (call[0] == 0) return refuse(call, abi::kInvalid);
  call.bytes(call.address(0), abi::kUsedContextSize, kOut);
  call.result.effect = {.kind = kSaveContext, .range = context_at(call.address(0))};
}

// For sigreturn too: either may be given a handler's context, or one that was saved.
void set_context(Call& call) {
  constexpr std::uint64_t kUnderTrampoline = abi::kContextInFrame + kLong;
  constexpr std::uint64_t kSetMask = 3;
  const sva::Virtual context = call.address(0);
  if (context == sva::Virtual()) return refuse(call, abi::kInvalid);
  std::uint64_t mark = 0;
  const sva::Virtual mark_at = context + abi::kSpareInContext;
  if ((call.result.shown[sva::kRax] == abi::kSigreturn &&
       context == call.stack() + kUnderTrampoline) ||
      (call.peek(mark_at, std::as_writable_bytes(std::span(&mark, 1))) &&
       mark != sva::ContextPlaces::kSaved)) {
    return return_from_handler(call, context);
  }
  // The kernel gets only the mask. The old one goes to the other end, so that it has to bring in
  // all of the context.
  const sva::Virtual old_mask = mark_at + kLong;
  call.show_instead(abi::kSigprocmask, {kSetMask, context.value(), old_mask.value()});
  call.bytes(context, abi::kMaskSize, kIn);
  call.bytes(old_mask, abi::kMaskSize, kOut);
  call.result.effect = {.kind = kLoadContext, .range = context_at(context)};
}

void swap_context(Call& call) {
  if (call[0] == 0 || call[1] == 0) return refuse(call, abi::kInvalid);
  get_context(call);
  call.show_instead(abi::kGetcontext, {call[0]});
  call.result.effect.value = abi::kSetcontext;
  call.result.effect.argument = call[1];
}

}  // namespace monitors::freebsd_guest::calls
