#include "monitors/unwind/orc.h"

#include <array>
#include <span>

namespace monitors::unwind {
namespace {

constexpr std::uint64_t kMostRows = 4'000'000;

struct Entry {
  std::int16_t sp_offset;
  std::int16_t bp_offset;
  std::uint8_t registers;  // for SP in the low half, and for BP in the high one
  std::uint8_t flags;
};
static_assert(sizeof(Entry) == 6);

enum OrcRegister : std::uint8_t {
  // clang-format off
  kUndefined, kPreviousSp, kDx, kDi, kBp, kSp, kR10, kR13, kBpIndirect, kSpIndirect
  // clang-format on
};

OrcRule::Kind kind_of(const Entry& entry, OrcTable::Layout layout) {
  using enum OrcRule::Kind;
  if (layout == OrcTable::Layout::kRenumbered) {
    constexpr std::array kKinds = {kUnknown,   kEndOfStack, kCall,    kSavedRegisters,
                                   kInterrupt, kUnknown,    kUnknown, kUnknown};
    return kKinds[entry.flags % kKinds.size()];
  }
  constexpr unsigned kEnd = 4;
  if (entry.registers % 16 == kUndefined) {
    return (entry.flags & kEnd) != 0 ? kEndOfStack : kUnknown;
  }
  constexpr std::array kKinds = {kCall, kSavedRegisters, kInterrupt, kUnknown};
  return kKinds[entry.flags % kKinds.size()];
}

OrcRule decode(const Entry& entry, OrcTable::Layout layout) {
  OrcRule rule = {
      .kind = kind_of(entry, layout), .offset = entry.sp_offset, .rbp_offset = entry.bp_offset};
  if (rule.kind == OrcRule::Kind::kEndOfStack) {
    return rule;
  }
  switch (entry.registers % 16) {
      // clang-format off
    case kSp: break;
    case kBp: rule.base = cpu::kRbp; break;
    case kDx: rule.base = cpu::kRdx; break;
    case kDi: rule.base = cpu::kRdi; break;
    case kR10: rule.base = cpu::kR10; break;
    case kR13: rule.base = cpu::kR13; break;
    case kBpIndirect: rule.base = cpu::kRbp; rule.indirect = true; break;
    case kSpIndirect: rule.offset = 0; rule.indirect = true; rule.added = entry.sp_offset; break;
    default: return {};
      // clang-format on
  }
  if (entry.registers / 16 == kPreviousSp) {
    rule.rbp = OrcRule::Saved::kByFrameAddress;
  } else if (entry.registers / 16 == kBp) {
    rule.rbp = OrcRule::Saved::kByRbp;
  }
  return rule;
}

}  // namespace

CallerSlots caller_slots(const OrcRule& rule) {
  CallerSlots slots = {.rip = -8};
  if (rule.kind == OrcRule::Kind::kSavedRegisters) {
    slots = {.rip = 128, .rsp = 152, .rbp = 32};
  } else if (rule.kind == OrcRule::Kind::kInterrupt) {
    slots = {.rip = 0, .rsp = 24};
  }
  if (rule.rbp == OrcRule::Saved::kByFrameAddress) {
    slots.rbp = rule.rbp_offset;
  }
  return slots;
}

std::optional<OrcRule> OrcTable::rule_at(const AddressSpace& space, sva::Virtual address) const {
  std::uint64_t low = 0;
  for (std::uint64_t high = count; low < high;) {
    const std::uint64_t middle = low + ((high - low) / 2);
    const sva::Virtual place = addresses + (middle * kOrcAddressSize);
    const auto distance = space.read<std::int32_t>(place);
    if (!distance) {
      return std::nullopt;
    }
    if (place + *distance <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const auto entry = space.read<Entry>(entries + ((low - 1) * sizeof(Entry)));
  return low > 0 && entry ? std::optional(decode(*entry, layout)) : std::nullopt;
}

std::vector<OrcTable::Row> OrcTable::rows(const AddressSpace& space) const {
  if (count > kMostRows) {
    return {};
  }
  std::vector<std::int32_t> distances(count);
  std::vector<Entry> packed(count);
  if (!space.read(addresses, std::as_writable_bytes(std::span(distances))) ||
      !space.read(entries, std::as_writable_bytes(std::span(packed)))) {
    return {};
  }
  std::vector<Row> all;
  all.reserve(count);
  for (std::uint64_t i = 0; i < count; ++i) {
    all.push_back({addresses + (i * kOrcAddressSize) + distances[i], decode(packed[i], layout)});
  }
  return all;
}

}  // namespace monitors::unwind
