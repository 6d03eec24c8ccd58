#include "policies/registry.h"

#include <utility>

#include "policies/cfi/cfi.h"
#include "policies/ghost/ghost.h"
#include "policies/ghost/side-channel/side_channel.h"
#include "policies/hypervisor/hypervisor.h"
#include "policies/integrity/integrity.h"
#include "policies/iommu/iommu.h"
#include "policies/mmu/mmu.h"
#include "policies/routing/routing.h"

// From probe_bitcode.S.
extern "C" const std::byte kSvaProbeBitcode[];
extern "C" const std::size_t kSvaProbeBitcodeSize;

namespace policies {

std::vector<sva::PolicyDefinition> all() {
  std::vector<sva::PolicyDefinition> definitions = {
      mmu(), cfi(), ghost_memory(), iommu(), hypervisor(), integrity(), call_routing()};
  for (sva::PolicyDefinition& definition : side_channels()) {
    definitions.push_back(std::move(definition));
  }
  return definitions;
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
