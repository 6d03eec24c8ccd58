// One boot of the guest on each of some contenders, which then run each workload in short turns, so
// that whatever changes the host's speed changes theirs alike.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/bench/suite/contenders.h"
#include "tools/bench/suite/progress.h"

namespace tools::suite {

// Of one contender in one heat.
struct Result {
  std::map<std::string, Times> times = {};               // by workload
  std::optional<std::uint64_t> overhead = std::nullopt;  // bytes beyond touched guest RAM, at most
  Progress progress = {};
  std::string messages = {};  // the emulator's own
};

struct HeatRules {
  std::string label;  // for the lines that tell of its progress
  std::uint64_t seed = 0;
  Seconds timeout = {};  // for each step of each contender
  bool allows_violations = false;
  // Each warm contender's is copied from the folder of its name in here. If there is none, the
  // contender starts cold and leaves its cache there.
  std::filesystem::path caches = {};
};

// Throws if a guest does not finish, a check fails, or two contenders' results differ.
std::vector<Result> run_heat(std::span<const Contender> contenders, const Guest& guest,
                             const HeatRules& rules);

}  // namespace tools::suite
