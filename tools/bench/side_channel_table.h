// What the defences of side-channel cost Apparition's workloads, and what the cache model costs.
#pragma once

#include <cstdint>
#include <string>

namespace tools {

std::string side_channel_table(double scale, std::uint64_t repeats);

}  // namespace tools
