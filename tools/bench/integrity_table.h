// Table 2 of "Hypervisor Integrity Measurement Assistant", repeated: a process maps one block of a
// file as code, for each of a few large files and of many small ones, once and then 99 times more.
#pragma once

#include <cstdint>
#include <string>

namespace tools {

std::string integrity_table(double scale, std::uint64_t repeats);

}  // namespace tools
