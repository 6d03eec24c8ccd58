// The suite's arithmetic, and its tables as text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/bench/suite/heat.h"

namespace tools::suite {

using Clock = Seconds Times::*;

double geometric_mean(std::span<const double> values);

// Each of `repeats` has a result for each contender. Speeds are against the first contender's, and
// are taken within a repeat.
std::string speed_table(std::span<const std::string> contenders,
                        std::span<const std::string> workloads,
                        std::span<const std::vector<Result>> repeats, Clock clock);

// Pads the cells so that the columns line up.
std::string aligned(std::span<const std::vector<std::string>> rows);

}  // namespace tools::suite
