#include "tools/bench/statistics.h"

#include <fmt/core.h>

#include <algorithm>

namespace tools {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::string spread(const std::vector<double>& values, std::string_view unit, int digits) {
  const auto [lowest, highest] = std::ranges::minmax(values);
  return fmt::format("{0:.{4}f}{1} ({2:.{4}f}-{3:.{4}f})", median(values), unit, lowest, highest,
                     digits);
}

}  // namespace tools
