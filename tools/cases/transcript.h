// The guest's console as a test case sees it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tools {

// Drops carriage returns and terminal escape sequences, however the output is cut into pieces.
class PlainText {
 public:
  void append(std::string_view output);
  const std::string& text() const { return text_; }

 private:
  enum class State : std::uint8_t { kText, kAfterEscape, kInSequence };

  State state_ = State::kText;
  std::string text_;
};

std::string plain_text(std::string_view output);

// Where `wanted` first ends in `text`, starting at `from`, other than within the echo of a line of
// `typed`. An echo may be wrapped over lines, or cut short by the end of the text.
std::optional<std::size_t> find_printed(std::string_view text, std::string_view wanted,
                                        std::size_t from, std::string_view typed);

// A shell script that prints a marker on a line before each command, and after the last.
std::string autorun_script(const std::vector<std::string>& commands);
std::string command_marker(std::size_t index);

// What each command that began printed. Then, if they all ended, what came after.
std::vector<std::string> output_by_command(std::string_view text, std::size_t commands);
std::string without_markers(std::string text, std::size_t commands);

}  // namespace tools
