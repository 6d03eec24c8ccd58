// Text for people and for other programs. Each `for_` function takes any bytes, so that what a
// guest wrote stays text wherever it is shown.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tools {

// One line of valid UTF-8, with control characters spelt as \xNN.
std::string for_terminal(std::string_view text);
// With its quotes.
std::string for_json(std::string_view text);
// One field. What a spreadsheet would take for a formula gets an apostrophe in front.
std::string for_csv(std::string_view text);
// For content or an attribute. Keeps newlines.
std::string for_xml(std::string_view text);
// One word for a POSIX shell, quoted only if it must be.
std::string for_shell(std::string_view text);

// 1234567 is "1,234,567".
std::string with_commas(std::uint64_t number);
// "1 case", "2 cases".
std::string counted(std::uint64_t number, std::string_view noun);
std::string join(std::span<const std::string> parts, std::string_view separator);
// Keeps empty parts.
std::vector<std::string> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// "did you mean 'x'?" if a choice is close to `word`; otherwise a list of the choices.
std::string suggestion(std::string_view word, std::span<const std::string> choices);

}  // namespace tools
