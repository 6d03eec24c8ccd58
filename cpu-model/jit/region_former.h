// First stage: a hot block, and the blocks that it has been seen to lead to.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "cpu-model/core/block.h"
#include "cpu-model/jit/region.h"

namespace cpu {

struct Sighting {
  Block* block = nullptr;
  std::uint64_t runs = 0;
};
// What has run at an address.
using Profile = std::function<Sighting(Virtual address)>;

std::unique_ptr<Region> form_region(Virtual base, Sighting head, const Profile& profile);

}  // namespace cpu
