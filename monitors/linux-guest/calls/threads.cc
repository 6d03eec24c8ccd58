// The calls about threads, signals and programs.
#include <asm/prctl.h>
#include <linux/capability.h>
#include <linux/errno.h>
#include <linux/futex.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>

#include "monitors/linux-guest/calls/decoders.h"
#include "monitors/linux-guest/calls/signal_frame.h"

namespace monitors::linux_guest::calls {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

constexpr std::uint64_t kInt = 4;
constexpr std::uint64_t kLong = 8;
constexpr std::uint64_t kTimespec = 16;
constexpr std::uint64_t kNameSize = 16;

}  // namespace

void clone(Call& call) {
  const auto has = [flags = call[0]](std::uint64_t flag) { return (flags & flag) != 0; };
  call.result.effect = {.kind = kSpawn, .address = call.address(1), .value = call[4]};
  Effect& effect = call.result.effect;
  if (has(CLONE_VM)) effect.flags |= Effect::kShared;
  if (has(CLONE_VFORK)) effect.flags |= Effect::kLendsStack;
  if (has(CLONE_FILES)) effect.flags |= Effect::kSharesFiles;
  if (has(CLONE_SETTLS)) effect.flags |= Effect::kSetsFsBase;
  if (has(CLONE_PARENT_SETTID | CLONE_PIDFD)) call.bytes(call.address(2), kInt, kOut);
  const sva::VirtualRange childs_word = {.first = call.address(3), .size = kInt};
  if (has(CLONE_CHILD_CLEARTID)) effect.range = childs_word;
  if (has(CLONE_CHILD_SETTID)) {
    call.result.childs_buffers.push_back({.bytes = childs_word, .direction = kOut});
  }
}

void fork(Call& call) {
  call.result.effect = {.kind = kSpawn};
}

void vfork(Call& call) {
  call.result.effect = {.kind = kSpawn, .flags = Effect::kShared | Effect::kLendsStack};
}

void execute_at(Call& call) {
  call.texts(call.address(2));
  call.texts(call.address(3));
}

void signal_action(Call& call) {
  struct Action {
    sva::Virtual handler;
    std::uint64_t flags;
    sva::Virtual restorer;
    std::uint64_t mask;
  };
  constexpr std::uint64_t kOnStack = 0x0800'0000;
  constexpr sva::Virtual kIgnore{1};
  call.bytes(call.address(2), sizeof(Action), kOut);
  const auto action = call.structure<Action>(call.address(1));
  if (!action || action->handler <= kIgnore) return;
  call.result.effect = {.kind = kHandler,
                        .flags = (action->flags & kOnStack) != 0 ? Effect::kOnSignalStack : 0U,
                        .range = {.first = action->restorer, .size = 0},
                        .address = action->handler,
                        .value = call.word(0)};
}

void signal_stack(Call& call) {
  struct Stack {
    sva::Virtual first;
    std::uint64_t flags;
    std::uint64_t size;
  };
  constexpr std::uint64_t kDisable = 2;
  call.bytes(call.address(1), sizeof(Stack), kOut);
  if (const auto stack = call.structure<Stack>(call.address(0))) {
    call.result.effect = {
        .kind = kSignalStack,
        .range = {.first = stack->first, .size = (stack->flags & kDisable) != 0 ? 0 : stack->size}};
  }
}

void signal_return(Call& call) {
  const sva::Virtual frame = call.stack() - kLong;  // the handler has popped its return address
  call.result.effect = {.kind = kSignalReturn,
                        .range = {.first = frame + signal_frame::kMask, .size = kLong},
                        .address = frame};
}

void continue_call(Call& call) {
  call.result.effect = {.kind = kContinue};
}

void architecture_control(Call& call) {
  const std::uint32_t code = call.word(0);
  if (code == ARCH_SET_FS || code == ARCH_SET_GS) {
    call.result.effect = {.kind = code == ARCH_SET_FS ? kFsBase : kGsBase,
                          .address = call.address(1)};
  } else if (code == ARCH_GET_FS || code == ARCH_GET_GS || code == ARCH_GET_XCOMP_SUPP ||
             code == ARCH_GET_XCOMP_PERM) {
    call.bytes(call.address(1), kLong, kOut);
  }
}

void process_control(Call& call) {
  switch (call.word(0)) {
    case PR_SET_NAME:
      return call.text(call.address(1));
    case PR_GET_NAME:
      return call.bytes(call.address(1), kNameSize, kOut);
    case PR_GET_PDEATHSIG:
    case PR_GET_CHILD_SUBREAPER:
    case PR_GET_TSC:
      return call.bytes(call.address(1), kInt, kOut);
    case PR_GET_TID_ADDRESS:
      return call.bytes(call.address(1), kLong, kOut);
    case PR_SET_VMA:
      return call.text(call.address(4));
    case PR_SET_SECCOMP:
      if (call[1] == SECCOMP_MODE_FILTER) filter_program(call, call.address(2));
      return;
    default:
      return;
  }
}

void set_exit_word(Call& call) {
  call.result.effect = {.kind = kExitWord, .range = {.first = call.address(0), .size = kInt}};
}

void set_robust_list(Call& call) {
  call.result.effect = {.kind = kRobustLists, .address = call.address(0)};
}

void futex(Call& call) {
  const auto open = [&](unsigned index, Direction direction) {
    call.bytes(call.address(index), kInt, direction);
  };
  const auto wait = [&](unsigned argument_count) {
    call.show_arguments(argument_count);
    call.bytes(call.address(3), kTimespec, kIn);
  };
  switch (call.word(1) & FUTEX_CMD_MASK) {
    case FUTEX_WAKE:
      return;
    case FUTEX_WAIT:
      open(0, kIn);
      return wait(4);
    case FUTEX_WAIT_REQUEUE_PI:
      open(4, kBoth);
      [[fallthrough]];
    case FUTEX_WAIT_BITSET:
      open(0, kIn);
      return wait(6);
    case FUTEX_LOCK_PI:
    case FUTEX_LOCK_PI2:
      wait(4);
      [[fallthrough]];
    case FUTEX_UNLOCK_PI:
    case FUTEX_TRYLOCK_PI:
      return open(0, kBoth);
    case FUTEX_WAKE_OP:
    case FUTEX_CMP_REQUEUE_PI:
      open(4, kBoth);
      [[fallthrough]];
    case FUTEX_CMP_REQUEUE:
      open(0, kIn);
      [[fallthrough]];
    default:
      return call.show_arguments(6);
  }
}

void secure_computing(Call& call) {
  if (call.word(0) == SECCOMP_SET_MODE_FILTER) filter_program(call, call.address(2));
  if (call.word(0) == SECCOMP_GET_ACTION_AVAIL) call.bytes(call.address(2), kInt, kIn);
}

// For capget too, as the two differ only in direction.
void set_capabilities(Call& call) {
  constexpr std::uint64_t kCapget = 125;
  const auto header = call.structure<__user_cap_header_struct>(call.address(0));
  call.bytes(call.address(0), kInt, kOut);  // the version that the kernel would prefer
  if (!header) return;
  const std::uint64_t count = header->version == _LINUX_CAPABILITY_VERSION_1 ? 1 : 2;
  call.bytes(call.address(1), count * sizeof(__user_cap_data_struct),
             call.result.shown[sva::kRax] == kCapget ? kOut : kIn);
}

// It lets the kernel move the program. C libraries do without, unless the first thread has one.
void restartable_sequence(Call& call) {
  unsupported(call);
  call.result.effect.flags = Effect::kOnlyAtStart;
}

void unsupported(Call& call) {
  call.result.effect = {.kind = kOutlives, .value = static_cast<std::uint64_t>(-ENOSYS)};
}

}  // namespace monitors::linux_guest::calls
