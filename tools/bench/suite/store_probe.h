// What it costs to count the kernel's stores: by a policy's probe, and by a QEMU plugin's callback.
#pragma once

#include <cstdint>
#include <string>

namespace tools::suite {

std::string store_probe_table(double scale, std::uint64_t repeats);

}  // namespace tools::suite
