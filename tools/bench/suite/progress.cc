#include "tools/bench/suite/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tools/text.h"

namespace tools::suite {
namespace {

constexpr std::string_view kPrefix = "suite: ";
constexpr std::size_t kLongestLine = 4096;
constexpr std::size_t kLinesKept = 15;

// Those by which the kernel or the workloads' libraries choose code.
constexpr std::array kWeightyFeatures = {
    "abm",       "adx",     "aes",      "avx",    "avx2",    "bmi1",    "bmi2", "erms",
    "f16c",      "fma",     "movbe",    "pcid",   "invpcid", "pti",     "smap", "smep",
    "pclmulqdq", "pdpe1gb", "fsgsbase", "sse4_2", "x2apic",  "xsaveopt"};

std::pair<std::string, std::string> first_word_and_rest(std::string_view text) {
  const std::size_t space = std::min(text.find(' '), text.size());
  return {std::string(text.substr(0, space)), std::string(trim(text.substr(space)))};
}

// What follows a semicolon is detail, and states that only explain themselves cost the same.
std::string action_of(const std::string& state) {
  const bool acts =
      state.starts_with("Mitigation: ") || state.find("attempted") != std::string::npos;
  return acts ? state.substr(0, state.find(';')) : "";
}

}  // namespace

void Progress::append(std::string_view console) {
  for (const char letter : console) {
    if (letter == '\n') {
      take_line(trim(std::exchange(unfinished_line_, {})));
    } else if (letter != '\r' && unfinished_line_.size() < kLongestLine) {
      unfinished_line_ += letter;
    }
  }
}

void Progress::take_line(std::string_view line) {
  // Firmware or a workload may have left a line unfinished.
  const std::size_t start = line.find(kPrefix);
  if (start == std::string_view::npos) {
    if (other_lines_.size() == kLinesKept) other_lines_.erase(other_lines_.begin());
    other_lines_.push_back(for_terminal(line));
    return;
  }
  line.remove_prefix(start + kPrefix.size());
  const auto [verb, rest] = first_word_and_rest(line);
  if (verb == "features") {
    for (const std::string& feature : split(rest, ' ')) features_.insert(feature);
  } else if (verb == "mitigation") {
    mitigations_.insert(first_word_and_rest(rest));
  } else if (verb == "correct") {
    results_.insert(first_word_and_rest(rest));
  } else if (verb == "wrong") {
    if (wrong_.empty()) wrong_ = rest;
  } else {
    milestones_.emplace(line);
  }
}

std::vector<std::string> differences(const Progress& first, const Progress& second) {
  std::vector<std::string> found;
  for (const char* feature : kWeightyFeatures) {
    const bool has = second.features().contains(feature);
    if (has != first.features().contains(feature)) {
      found.push_back(fmt::format("{}{}", has ? '+' : '-', feature));
    }
  }
  for (const auto& [name, state] : second.mitigations()) {
    const auto other = first.mitigations().find(name);
    if (other == first.mitigations().end() || action_of(state) == action_of(other->second))
      continue;
    found.push_back(for_terminal(fmt::format("{} ({})", name, state)));
  }
  return found;
}

}  // namespace tools::suite
