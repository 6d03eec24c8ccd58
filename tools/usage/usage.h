// What a command accepts, as its own parser has it. The man page and the completions are made from
// this, so they cannot drift from the program.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tools {

struct OptionUsage {
  std::vector<std::string> names;  // with their dashes, the long one last
  std::string value;               // such as FILE; empty for a flag
  std::string help;
};

struct Usage {
  std::string command;  // empty for running a guest
  std::string summary;
  std::string description;
  std::string footer;
  std::string operand;  // empty if it takes none
  std::string operand_help;
  std::vector<OptionUsage> options;
};

// Given this as its only argument, a command does nothing: OptionParser::parse throws its Usage. No
// command line can hold it.
inline constexpr std::string_view kAskForUsage = {"\0", 1};

}  // namespace tools
