#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tools {

double median(std::vector<double> values);
// "median (lowest-highest)", with the unit after the median.
std::string spread(const std::vector<double>& values, std::string_view unit, int digits = 2);

}  // namespace tools
