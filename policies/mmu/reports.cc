#include "policies/mmu/reports.h"

#include <algorithm>
#include <utility>

namespace policies::mmu_rules {
namespace {

std::string listed(std::span<const std::byte> data) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  constexpr std::size_t kShown = 16;
  std::string text;
  for (const std::byte byte : data.first(std::min(data.size(), kShown))) {
    text += ' ';
    text += kDigits[std::to_integer<std::size_t>(byte) / kDigits.size()];
    text += kDigits[std::to_integer<std::size_t>(byte) % kDigits.size()];
  }
  return data.size() > kShown ? text + " ..." : text;
}

std::string_view by_whom(sva::Road road) {
  switch (road) {
    case sva::Road::kInstruction:
      return "";
    case sva::Road::kPageWalk:
      return " by a page walk";
    case sva::Road::kCpuStructure:
      return " by the processor, to one of its structures";
    case sva::Road::kDevice:
      return " by a device";
  }
  return "";
}

}  // namespace

bool try_arming(sva::Context& context, std::initializer_list<std::string_view> rules,
                const std::function<void()>& arming) {
  try {
    arming();
    return true;
  } catch (const sva::CannotArm& refusal) {
    for (const std::string_view rule : rules) {
      context.leave_unarmed(rule, refusal.what());
    }
    return false;
  }
}

sva::Verdict deny_write(sva::Context& context, std::string_view rule,
                        const sva::MemoryAccess& write, sva::Virtual address,
                        std::string_view target) {
  std::string detail = "write of" + listed(write.data) + " to ";
  detail.append(target).append(by_whom(write.road));
  if (write.road == sva::Road::kInstruction && write.address != address) {
    detail += " through an alias";
  }
  return context.report({.rule = rule,
                         .address = write.address,
                         .physical = write.bytes.first,
                         .detail = std::move(detail)});
}

}  // namespace policies::mmu_rules
