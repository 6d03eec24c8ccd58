// The calls that change what is mapped.
#include "monitors/freebsd-guest/calls/abi.h"
#include "monitors/freebsd-guest/calls/decoders.h"

namespace monitors::freebsd_guest::calls {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

// These calls take any address in the first page.
std::optional<sva::VirtualRange> pages_around(const Call& call) {
  if (call[1] >= kUserEnd) return std::nullopt;
  return pages_of(call.address(0).page(), call.address(0).page_offset() + call[1]);
}

}  // namespace

void map(Call& call) {
  constexpr std::uint32_t kShared = 0x1;
  constexpr std::uint32_t kFixed = 0x10;
  constexpr std::uint32_t kStack = 0x400;
  constexpr std::uint32_t kAnonymous = 0x1000;
  constexpr std::uint32_t kGuard = 0x2000;
  constexpr std::uint32_t kExclusive = 0x4000;
  constexpr std::uint32_t kExecutable = 4;
  const auto has = [flags = call.word(3)](std::uint32_t any) { return (flags & any) != 0; };
  const auto pages = pages_of(has(kFixed) ? call.address(0) : sva::Virtual(), call[1]);
  if (!pages || call.address(5).page_offset() != 0) {
    return refuse(call, call[1] >= kUserEnd ? abi::kNoMemory : abi::kInvalid);
  }
  call.result.effect = {.kind = kMap,
                        .flags = flag_if(has(kFixed), Effect::kFixed) |
                                 flag_if(has(kFixed) && !has(kExclusive), Effect::kReplaces) |
                                 flag_if(has(kShared), Effect::kShared) |
                                 flag_if(has(kAnonymous | kStack | kGuard), Effect::kAnonymous) |
                                 flag_if((call.word(2) & kExecutable) != 0, Effect::kExecutable),
                        .range = *pages,
                        .value = call[5]};
}

void unmap(Call& call) {
  const auto pages = pages_around(call);
  if (!pages || call[1] == 0) return refuse(call, abi::kInvalid);
  call.result.effect = {.kind = kUnmap, .range = *pages};
}

void set_break(Call& call) {
  if (call[0] >= kUserEnd) return refuse(call, abi::kNoMemory);
  call.result.effect = {.kind = kBreak, .address = sva::Virtual(whole_pages(call[0]))};
}

// MADV_FREE would leave the kernel the choice between the old bytes and zeros. Here MADV_DONTNEED
// keeps them.
void advise(Call& call) {
  constexpr std::uint32_t kDontNeed = 4;
  constexpr std::uint32_t kFree = 5;
  if (call.word(2) == kFree) call.show(2, kDontNeed);
}

void inherit(Call& call) {
  enum : std::uint8_t { kCopy = 1, kNothing, kZeros };
  const std::uint32_t how = call.word(2);
  const auto pages = pages_around(call);
  // A ghost page cannot be shared.
  if (!pages || how < kCopy || how > kZeros) return refuse(call, abi::kInvalid);
  call.result.effect = {.kind = kInherit,
                        .flags = Effect::kLeftOnFork | Effect::kWipedOnFork,
                        .range = *pages,
                        .value = flag_if(how == kNothing, Effect::kLeftOnFork) |
                                 flag_if(how == kZeros, Effect::kWipedOnFork)};
}

void residency(Call& call) {
  if (const auto pages = pages_around(call)) {
    call.bytes(call.address(2), pages->size / sva::kPageSize, kOut);
  }
}

}  // namespace monitors::freebsd_guest::calls
