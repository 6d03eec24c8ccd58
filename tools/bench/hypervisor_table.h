// Table 3 of Ombro's paper, repeated: what the policies add to each way of leaving a guest of Xen.
#pragma once

#include <cstdint>
#include <string>

namespace tools {

std::string hypervisor_table(double scale, std::uint64_t repeats);

}  // namespace tools
