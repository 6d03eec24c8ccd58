#include "tools/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <numeric>
#include <utility>

#include "emulator/store/utf8.h"

namespace tools {
namespace {

using emulator::store::as_utf8;

// Of the character at the front of valid UTF-8, if showing it would do more than show it; else 0.
std::size_t control_length(std::string_view text) {
  if (text < " " || text.starts_with('\x7f')) return 1;
  const auto within = [&](std::string_view first, std::string_view last) {
    return text >= first && text.substr(0, last.size()) <= last;
  };
  if (within("\u0080", "\u009f")) return 2;
  // Line separators, the marks that reorder text, and the two that XML forbids.
  if (within("\u2028", "\u202e") || within("\u2066", "\u2069") || within("\ufffe", "\uffff")) {
    return 3;
  }
  return 0;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string for_terminal(std::string_view text) {
  const std::string valid = as_utf8(text);
  std::string safe;
  std::size_t left_to_spell = 0;
  for (std::size_t i = 0; i < valid.size(); ++i) {
    if (left_to_spell == 0) left_to_spell = control_length(std::string_view(valid).substr(i));
    if (left_to_spell == 0) {
      safe += valid[i];
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(valid[i]));
      --left_to_spell;
    }
  }
  return safe;
}

std::string for_json(std::string_view text) {
  const std::string valid = as_utf8(text);
  std::string json = "\"";
  for (std::string_view rest = valid; !rest.empty();) {
    const std::size_t length = control_length(rest);
    if (length == 0) {
      if (rest.front() == '"' || rest.front() == '\\') json += '\\';
      json += rest.front();
    } else {
      unsigned code = static_cast<unsigned char>(rest.front()) & (0xffU >> length);
      for (const char next : rest.substr(1, length - 1)) {
        code = code << 6U | (static_cast<unsigned char>(next) & 0x3fU);
      }
      json += fmt::format("\\u{:04x}", code);
    }
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return json + '"';
}

std::string for_csv(std::string_view text) {
  std::string field = for_terminal(text);
  if (trim(field).find_first_of("=+-@") == 0) field.insert(0, "'");
  if (field.find_first_of(",;\"") == std::string::npos) return field;
  return '"' + join(split(field, '"'), "\"\"") + '"';
}

std::string for_xml(std::string_view text) {
  std::vector<std::string> lines = split(text, '\n');
  for (std::string& line : lines) {
    line = for_terminal(line);
    for (const auto& [special, entity] :
         {std::pair('&', "&amp;"), {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}}) {
      line = join(split(line, special), entity);
    }
  }
  return join(lines, "\n");
}

std::string for_shell(std::string_view text) {
  const auto plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("-_./,:=+@%").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  return "'" + join(split(text, '\''), R"('\'')") + "'";
}

std::string with_commas(std::uint64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string counted(std::uint64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string suggestion(std::string_view word, std::span<const std::string> choices) {
  const std::string typed = lower_case(word);
  const auto distance = [&](const std::string& choice) { return edit_distance(typed, choice); };
  const auto closest = std::ranges::min_element(choices, {}, distance);
  if (closest != choices.end()) {
    const std::size_t letters = closest->size() - (closest->starts_with("--") ? 2 : 0);
    if (distance(*closest) <= (letters + 2) / 3) return fmt::format("did you mean '{}'?", *closest);
  }
  return "the choices are " + join(choices, ", ");
}

}  // namespace tools
