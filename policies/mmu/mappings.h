// The rules on what a mapping may be used for: remap, foreign-code, user-code and user-exposure.
// A kernel writes its page tables freely, so each is checked when a processor acts on it.
#pragma once

#include <string>
#include <string_view>

#include "policies/mmu/writes.h"
#include "sva/policy.h"

namespace policies::mmu_rules {

class Mappings {
 public:
  Mappings(sva::Context& context, const Writes& writes)
      : context_(context), guest_(context.guest()), writes_(writes) {}

  void arm();

 private:
  sva::Verdict vet_user(sva::MappingUse& use);
  sva::Verdict vet_kernel(sva::MappingUse& use);

  sva::Verdict deny(const sva::MappingUse& use, std::string_view rule, sva::Denial denial,
                    std::string detail);

  sva::Context& context_;
  const sva::Guest& guest_;
  const Writes& writes_;
  bool knows_all_code_ = false;
  bool knows_tables_ = false;
};

}  // namespace policies::mmu_rules
