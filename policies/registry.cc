#include "policies/registry.h"

#include <utility>

#include "policies/cfi/cfi.h"
#include "policies/ghost/ghost.h"
#include "policies/hypervisor/hypervisor.h"
#include "policies/integrity/integrity.h"
#include "policies/iommu/iommu.h"
#include "policies/mmu/mmu.h"

// From probe_bitcode.S.
extern "C" const std::byte kSvaProbeBitcode[];
extern "C" const std::size_t kSvaProbeBitcodeSize;

namespace policies {

std::vector<sva::PolicyDefinition> all() {
  return {mmu(), cfi(), ghost_memory(), iommu(), hypervisor(), integrity()};
}

std::optional<sva::PolicyDefinition> find(std::string_view name) {
  for (sva::PolicyDefinition& definition : all()) {
    if (definition.name == name) {
      return std::move(definition);
    }
  }
  return std::nullopt;
}

std::vector<std::string> default_names() {
  return {"mmu", "cfi", "ghost", "iommu", "hypervisor"};
}

std::span<const std::byte> probe_bitcode() {
  return {&kSvaProbeBitcode[0], kSvaProbeBitcodeSize};
}

}  // namespace policies
