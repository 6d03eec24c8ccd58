#include "policies/mmu/mappings.h"

#include <utility>

#include "policies/mmu/reports.h"

namespace policies::mmu_rules {
namespace {

constexpr std::uint64_t kRealModeEnd = 1U << 20;

}  // namespace

void Mappings::arm() {
  knows_all_code_ = try_arming(context_, {"remap", "foreign-code", "user-code"},
                               [this] { guest_.require(sva::Knowledge::kAllCode); });
  knows_tables_ = try_arming(context_, {"user-exposure"},
                             [this] { guest_.require(sva::Knowledge::kPageTables); });
  if (knows_all_code_ || knows_tables_) {
    context_.vet_mappings(
        [this](sva::MappingUse& use) { return use.by_user ? vet_user(use) : vet_kernel(use); });
  }
}

sva::Verdict Mappings::vet_user(sva::MappingUse& use) {
  const sva::FrameType type = guest_.frame_type(use.frame);
  const char* what = writes_.holds_gates(use.frame)       ? "the interrupt table"
                     : type == sva::FrameType::kCode      ? "kernel code"
                     : type == sva::FrameType::kPageTable ? "a page table"
                                                          : nullptr;
  if (what == nullptr || !knows_tables_) {
    return sva::Verdict::allow();
  }
  return deny(use, "user-exposure", sva::Denial::kFault,
              "user mode has a mapping of " + std::string(what));
}

sva::Verdict Mappings::vet_kernel(sva::MappingUse& use) {
  if (!knows_all_code_) {
    return sva::Verdict::allow();
  }
  const auto pinned = guest_.trusted_frame(use.page);
  if (pinned && *pinned != use.frame) {
    const sva::Verdict verdict =
        deny(use, "remap", sva::Denial::kSkip,
             "the page of " + place(guest_, use.page) + " is mapped to frame " +
                 in_hex(use.frame.value()) + " instead of " + in_hex(pinned->value()));
    use.frame = *pinned;
    if (!verdict.allows() && use.is_fetch && guest_.frame_type(*pinned) != sva::FrameType::kCode) {
      return vet_kernel(use);
    }
    return verdict;
  }
  if (!use.is_fetch) {
    return sva::Verdict::allow();
  }
  // A processor that comes online runs its first instructions at their physical addresses.
  const bool is_starting = use.page.value() == use.frame.value() && use.page.value() < kRealModeEnd;
  if ((pinned || is_starting) && guest_.frame_type(use.frame) == sva::FrameType::kCode) {
    return sva::Verdict::allow();
  }
  if (use.user_page) {
    return deny(use, "user-code", sva::Denial::kFault, "the kernel runs a page of user memory");
  }
  const auto original = guest_.trusted_address(use.frame);
  return deny(use, "foreign-code", sva::Denial::kFault,
              original && original != use.page
                  ? "the kernel runs an alias of " + place(guest_, *original)
                  : std::string("the kernel runs a page that no honest road made code"));
}

sva::Verdict Mappings::deny(const sva::MappingUse& use, std::string_view rule, sva::Denial denial,
                            std::string detail) {
  return context_.report({.rule = rule,
                          .address = use.page,
                          .physical = use.frame,
                          .detail = std::move(detail),
                          .denial = denial});
}

}  // namespace policies::mmu_rules
