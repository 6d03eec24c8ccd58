// Scripts that teach a shell our commands, their options, and the values that have a fixed list.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tools/usage/usage.h"

namespace tools {

struct Candidates {
  std::vector<std::string> words = {};
  bool files = false;
  bool folders = false;
  bool demos = false;
};

// What may follow an option of this command. Without an option, what its operands may be.
using CandidatesFor = std::function<Candidates(const Usage&, const OptionUsage*)>;

// The first usage is that of running a guest.
std::string bash_completion(std::span<const Usage> usages, const CandidatesFor& candidates_for);
std::string zsh_completion(std::span<const Usage> usages, const CandidatesFor& candidates_for);

}  // namespace tools
