// The calls that change what is mapped.
#include <linux/errno.h>
#include <linux/mman.h>

#include "monitors/linux-guest/calls/decoders.h"

namespace monitors::linux_guest::calls {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

constexpr std::uint32_t kMapDroppable = 8;

Effect refusal(int error) {
  return {.kind = kOutlives, .value = static_cast<std::uint64_t>(-error)};
}

}  // namespace

void map(Call& call) {
  const std::uint32_t flags = call.word(3);
  const bool is_fixed = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0;
  const auto pages = pages_of(is_fixed ? call.address(0) : sva::Virtual(), call[1]);
  // The kernel may empty droppable pages at any time.
  if (!pages || (flags & MAP_TYPE) == kMapDroppable) {
    call.result.effect = refusal(call[1] >= kUserEnd ? ENOMEM : EINVAL);
    return;
  }
  call.result.effect = {
      .kind = kMap,
      .flags = flag_if(is_fixed, Effect::kFixed) |
               flag_if(is_fixed && (flags & MAP_FIXED_NOREPLACE) == 0, Effect::kReplaces) |
               flag_if((flags & MAP_TYPE) != MAP_PRIVATE, Effect::kShared) |
               flag_if((flags & MAP_ANONYMOUS) != 0, Effect::kAnonymous) |
               flag_if((call[2] & PROT_EXEC) != 0, Effect::kExecutable),
      .range = *pages,
      .value = call[5]};
}

void unmap(Call& call) {
  if (const auto pages = pages_of(call.address(0), call[1])) {
    call.result.effect = {.kind = kUnmap, .range = *pages};
  }
}

void remap(Call& call) {
  const std::uint64_t flags = call[3];
  const bool is_fixed = (flags & MREMAP_FIXED) != 0;
  const auto before = pages_of(call.address(0), call[1]);
  const auto after = pages_of(is_fixed ? call.address(4) : sva::Virtual(), call[2]);
  if (!before || !after || after->size == 0 || (is_fixed && (flags & MREMAP_MAYMOVE) == 0)) {
    call.result.effect = refusal(call[2] >= kUserEnd ? ENOMEM : EINVAL);
    return;
  }
  if (is_fixed) call.show(4, call[4]);
  call.result.effect = {.kind = kRemap,
                        .flags = flag_if(is_fixed, Effect::kFixed) |
                                 flag_if((flags & MREMAP_MAYMOVE) != 0, Effect::kMayMove) |
                                 flag_if((flags & MREMAP_DONTUNMAP) != 0, Effect::kKeepsOld),
                        .range = *before,
                        .address = after->first,
                        .value = after->size};
}

void set_break(Call& call) {
  call.result.effect = {.kind = kBreak, .flags = Effect::kNeverFails, .address = call.address(0)};
}

void advise(Call& call) {
  const auto pages = pages_of(call.address(0), call[1]);
  if (!pages) return;
  const std::uint32_t advice = call.word(2);
  switch (advice) {
    case MADV_FREE:
      // It would leave the kernel the choice between the old bytes and zeros.
      call.show(2, MADV_DONTNEED);
      [[fallthrough]];
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED:
      call.result.effect = {.kind = kDiscard, .range = *pages};
      break;
    case MADV_WIPEONFORK:
    case MADV_KEEPONFORK:
    case MADV_DONTFORK:
    case MADV_DOFORK: {
      const auto flag = advice >= MADV_WIPEONFORK ? Effect::kWipedOnFork : Effect::kLeftOnFork;
      call.result.effect = {
          .kind = kInherit,
          .flags = flag | Effect::kAnonymous,
          .range = *pages,
          .value = flag_if(advice == MADV_WIPEONFORK || advice == MADV_DONTFORK, flag)};
      break;
    }
    case MADV_MERGEABLE:  // asks the kernel to compare the pages with others
      call.result.effect = refusal(EINVAL);
      break;
    default:
      break;
  }
}

void residency(Call& call) {
  call.bytes(call.address(2), whole_pages(call[1]) / sva::kPageSize, kOut);
}

}  // namespace monitors::linux_guest::calls
