// Lays a program out in memory, with random inputs and the driver that runs it on each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/cpu-model/differential/program.h"

namespace differential {

// The bytes from kArena on. To run one, call kDriver as a C function without arguments.
using Arena = std::vector<std::byte>;

Arena lay_out(const Program& program, std::uint64_t input_seed);

// Names the first result that differs, or is empty.
std::string first_difference(const Arena& expected, const Arena& actual,
                             std::uint64_t ignored_flags);

}  // namespace differential
