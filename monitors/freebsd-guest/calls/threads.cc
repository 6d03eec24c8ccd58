// The calls about processes, threads and their locks.
#include <limits>

#include "monitors/freebsd-guest/calls/abi.h"
#include "monitors/freebsd-guest/calls/decoders.h"

namespace monitors::freebsd_guest::calls {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

// What a thread's number becomes when it has ended, and its stack may be used again.
constexpr std::uint64_t kEnded = 1;

void open_thread_number(Call& call, sva::Virtual place) {
  call.bounded_word(place, kLong, std::numeric_limits<std::int32_t>::max(), kEnded + 1);
}

void spawn(Call& call, std::uint32_t flags) {
  call.result.effect = {.kind = kSpawn, .flags = flags | Effect::kKeepsLoans};
}

void spawn_by_flags(Call& call, std::uint32_t flags) {
  constexpr std::uint32_t kOwnFiles = (1U << 2) | (1U << 12);
  constexpr std::uint32_t kProcess = 1U << 4;
  constexpr std::uint32_t kMemory = 1U << 5;
  constexpr std::uint32_t kLikeVfork = 1U << 31;
  if ((flags & kLikeVfork) != 0) return fork_and_wait(call);
  // Without a child, the caller itself would be moved to another address space.
  if ((flags & kProcess) == 0) return refuse(call, abi::kInvalid);
  spawn(call, flag_if((flags & kMemory) != 0, Effect::kShared) |
                  flag_if((flags & kOwnFiles) == 0, Effect::kSharesFiles));
}

// The kernel changes a lock's first word, and reads some of the rest.
void open_lock(Call& call, sva::Virtual lock, std::uint64_t size) {
  call.bytes(lock, kInt, kBoth);
  call.bytes(lock, size, kIn);
}

// Its size is in the argument before. A semaphore's has room for the time that is left.
void open_timeout(Call& call) {
  constexpr std::uint64_t kWithClock = 24;
  call.bytes(call.address(4), call[3] > kTime ? kWithClock : kTime, kIn);
  if (call[4] != 0 && call[3] >= kWithClock + kTime) {
    call.bytes(call.address(4) + kWithClock, kTime, kOut);
  }
}

void set_robust_lists(Call& call) {
  struct Lists {
    sva::Virtual shared, own, changing;
  };
  if (call[2] != sizeof(Lists)) return refuse(call, abi::kInvalid);
  if (const auto lists = call.structure<Lists>(call.address(3))) {
    call.result.effect = {.kind = kRobustLists,
                          .range = {.first = lists->own, .size = 0},
                          .address = lists->shared,
                          .value = lists->changing.value()};
  }
}

}  // namespace

void refuse(Call& call, std::uint64_t error) {
  call.result.effect = {.kind = kOutlives, .value = error};
}

void unsupported(Call& call) {
  refuse(call, abi::kNoSuchCall);
}

void fork_process(Call& call) {
  spawn(call, 0);
}

void fork_and_wait(Call& call) {
  spawn(call, Effect::kShared | Effect::kLendsStack);
}

void fork_by_flags(Call& call) {
  spawn_by_flags(call, call.word(0));
}

void fork_with_descriptor(Call& call) {
  spawn_by_flags(call, call.word(2));
}

void new_thread(Call& call) {
  struct Parameters {
    sva::Virtual function;
    std::uint64_t argument;
    sva::VirtualRange stack, local_storage;
    sva::Virtual childs_id, parents_id;
    std::uint64_t flags;
    sva::Virtual priority;
  };
  constexpr std::uint64_t kWithSpares = sizeof(Parameters) + (3 * kLong);
  if (call.word(1) < sizeof(Parameters) || call.word(1) > kWithSpares) {
    return refuse(call, abi::kInvalid);
  }
  // The kernel takes the spare words too, which may hold anything.
  call.show(1, sizeof(Parameters));
  Effect& effect = call.result.effect;
  effect = {.kind = kSpawn,
            .flags = Effect::kShared | Effect::kSharesFiles | Effect::kSetsFsBase |
                     Effect::kCallsFunction};
  const auto given = call.structure<Parameters>(call.address(0));
  if (!given) return;
  const std::uint64_t top = (given->stack.first + given->stack.size).value();
  effect.address = sva::Virtual((top & ~std::uint64_t{15}) - kLong);
  effect.value = given->local_storage.first.value();
  effect.function = given->function;
  effect.argument = given->argument;
  call.bounded_word(effect.address, kLong, 0);  // its return address
  open_thread_number(call, given->childs_id);
  open_thread_number(call, given->parents_id);
  call.bytes(given->priority, kInt, kIn);
}

void own_thread(Call& call) {
  open_thread_number(call, call.address(0));
}

void end_thread(Call& call) {
  if (call[0] == 0) return;
  call.result.effect = {
      .kind = kExitWord, .range = {.first = call.address(0), .size = kLong}, .value = kEnded};
}

void architecture_control(Call& call) {
  enum : std::uint8_t { kGetFs = 128, kSetFs, kGetGs, kSetGs, kGetVectors, kGetTls = 135, kSetTls };
  switch (call.word(0)) {
    case kGetFs:
    case kGetGs:
    case kGetTls:
      return call.bytes(call.address(1), kLong, kOut);
    case kSetFs:
    case kSetGs:
    case kSetTls:
      if (const auto base = call.structure<sva::Virtual>(call.address(1))) {
        call.result.effect = {.kind = call.word(0) == kSetGs ? kGsBase : kFsBase, .address = *base};
      }
      return;
    case kGetVectors:
      if (const auto room = call.structure<sva::VirtualRange>(call.address(1))) {
        call.bytes(room->first, static_cast<std::uint32_t>(room->size), kOut);
      }
      return;
    default:
      return;
  }
}

// From that for tracing on, commands come in pairs that set and get an int.
void process_control(Call& call) {
  enum : std::uint8_t { kProtect = 1, kReaperStatus = 4, kKillDescendants = 6, kTrace };
  constexpr std::uint32_t kLastPair = 24;
  constexpr std::uint64_t kStatusSize = 80;
  constexpr std::uint64_t kKillSize = 80;
  const std::uint32_t command = call.word(2);
  if (command == kReaperStatus) call.bytes(call.address(3), kStatusSize, kOut);
  if (command == kKillDescendants) call.bytes(call.address(3), kKillSize, kBoth);
  if (command == kProtect || (command >= kTrace && command <= kLastPair)) {
    call.bytes(call.address(3), kInt, command % 2 == 0 ? kOut : kIn);
  }
}

// After each call that fails, the kernel explains in this structure.
void error_control(Call& call) {
  constexpr std::uint32_t kEnable = 1;
  constexpr std::uint64_t kSize = 200;
  call.result.effect = {.kind = kLend, .value = 1};
  if (call.word(0) == kEnable) call.result.effect.range = {.first = call.address(2), .size = kSize};
}

void lock_operation(Call& call) {
  // clang-format off
  enum : std::uint8_t {
    kWait = 2, kTryLock = 4, kLock, kUnlock, kSetCeiling, kAwait, kSignal, kBroadcast, kWaitInt,
    kReadLock, kWriteLock, kReadWriteUnlock, kWaitOwnInt, kWaitForLock = 17, kWakeMany = 21,
    kWakeForLock, kTakeSemaphore, kGiveSemaphore, kRobust = 26, kGetLeastTimeout
  };
  // clang-format on
  constexpr std::uint64_t kLockSize = 16;
  const sva::Virtual object = call.address(0);
  const std::uint32_t operation = call.word(1);
  switch (operation) {
    case kWait:
    case kWaitInt:
    case kWaitOwnInt:
      call.bytes(object, operation == kWait ? kLong : kInt, kIn);
      return open_timeout(call);
    case kLock:
    case kWaitForLock:
      open_timeout(call);
      [[fallthrough]];
    case kTryLock:
    case kUnlock:
    case kWakeForLock:
    case kSignal:
    case kBroadcast:
      return open_lock(call, object, kLockSize);
    case kSetCeiling:
      call.bytes(object, kLockSize, kBoth);
      return call.bytes(call.address(3), kInt, kOut);
    case kAwait:
      open_lock(call, object, kLockSize);
      open_lock(call, call.address(3), kLockSize);
      return call.bytes(call.address(4), kTime, kIn);
    case kReadLock:
    case kWriteLock:
      open_timeout(call);
      [[fallthrough]];
    case kReadWriteUnlock:
      return call.bytes(object, kLockSize, kBoth);
    case kTakeSemaphore:
      open_timeout(call);
      [[fallthrough]];
    case kGiveSemaphore:
      return open_lock(call, object, kLong);
    case kWakeMany:
      return call.bytes(object, std::uint64_t{call.word(2)} * kLong, kIn);
    case kRobust:
      return set_robust_lists(call);
    case kGetLeastTimeout:
      return call.bytes(call.address(3), kLong, kOut);
    default:
      return;
  }
}

}  // namespace monitors::freebsd_guest::calls
