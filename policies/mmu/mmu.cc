// mmu: what the kernel's page tables promise at the end of boot stays true, whatever they say
// later.
//
//   code-write    Only the kernel's own patching routine writes the kernel's code.
//   rodata-write  Nothing writes the kernel's read-only data.
//
// The rules hold for physical frames, so an alias, a cleared CR0.WP or a device gains nothing.
// They do not cover modules, or a hostile caller of the patching routine.
#include "policies/mmu/mmu.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace policies {
namespace {

std::string in_hex(std::span<const std::byte> data) {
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

class Mmu final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    context_ = &context;
    const bool code = arm_rule("code-write", &Mmu::protect_code);
    if (!arm_rule("rodata-write", &Mmu::protect_read_only_data) && !code) {
      throw sva::CannotArm(last_refusal_);
    }
  }

 private:
  bool arm_rule(std::string_view rule, void (Mmu::*protect)()) {
    try {
      (this->*protect)();
      return true;
    } catch (const sva::CannotArm& refusal) {
      last_refusal_ = refusal.what();
      context_->leave_unarmed(rule, last_refusal_);
      return false;
    }
  }

  void protect_code() {
    for (const sva::KernelSection& code : context_->guest().kernel_code()) {
      context_->watch(
          code.frames, sva::Access::kWrite, [this, code](const sva::MemoryAccess& write) {
            return context_->guest().is_kernel_patching(write) ? sva::Verdict::allow()
                                                               : deny("code-write", code, write);
          });
    }
  }

  void protect_read_only_data() {
    for (const sva::KernelSection& data : context_->guest().kernel_read_only_data()) {
      context_->watch(data.frames, sva::Access::kWrite,
                      [this, data](const sva::MemoryAccess& write) {
                        return deny("rodata-write", data, write);
                      });
    }
  }

  // The target is named by where the kernel keeps it, since the write may come through an alias.
  sva::Verdict deny(std::string_view rule, const sva::KernelSection& section,
                    const sva::MemoryAccess& write) const {
    const sva::Virtual target = section.address + (write.bytes.first - section.frames.first);
    std::string detail =
        "write of" + in_hex(write.data) + " to " + context_->guest().name_of(target);
    detail += by_whom(write.road);
    if (write.road == sva::Road::kInstruction && write.address != target) {
      detail += " through an alias";
    }
    return context_->report({.rule = rule,
                             .address = write.address,
                             .physical = write.bytes.first,
                             .detail = std::move(detail)});
  }

  sva::Context* context_ = nullptr;
  std::string last_refusal_;
};

}  // namespace

sva::PolicyDefinition mmu() {
  return {.name = "mmu",
          .summary = "the kernel's code and read-only data cannot be written",
          .make = [] { return std::make_unique<Mmu>(); },
          .rules = {
              {"code-write", "The kernel's code changes only by the kernel's own honest patching."},
              {"rodata-write", "Nothing writes the kernel's read-only data."}}};
}

}  // namespace policies
