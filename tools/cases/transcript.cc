#include "tools/cases/transcript.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/text.h"

namespace tools {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

// Whether the text goes on as the line does until either ends, passing over newlines.
template <typename Iterator>
bool continues_with(Iterator text, Iterator text_end, Iterator line, Iterator line_end) {
  for (; text != text_end && line != line_end; ++text) {
    if (*text != '\n' && *text != *line++) return false;
  }
  return true;
}

bool is_echo(std::string_view before, std::string_view found, std::string_view after,
             std::string_view line) {
  std::string core(found);
  std::erase(core, '\n');
  for (std::size_t at = line.find(core); at != kNowhere; at = line.find(core, at + 1)) {
    const std::string_view head = line.substr(0, at);
    const std::string_view tail = line.substr(at + core.size());
    if (before.size() >= head.size() &&
        continues_with(before.rbegin(), before.rend(), head.rbegin(), head.rend()) &&
        continues_with(after.begin(), after.end(), tail.begin(), tail.end())) {
      return true;
    }
  }
  return false;
}

}  // namespace

void PlainText::append(std::string_view output) {
  for (const char c : output) {
    if (c == '\x1b') {
      state_ = State::kAfterEscape;
    } else if (state_ == State::kText || c == '\n') {
      state_ = State::kText;
      if (c != '\r') text_ += c;
    } else if (state_ == State::kAfterEscape) {
      if (c == '[') {
        state_ = State::kInSequence;
      } else if (c < ' ' || c > '/') {
        state_ = State::kText;
      }
    } else if (c < ' ' || c > '?') {
      state_ = State::kText;
    }
  }
}

std::string plain_text(std::string_view output) {
  PlainText plain;
  plain.append(output);
  return plain.text();
}

std::optional<std::size_t> find_printed(std::string_view text, std::string_view wanted,
                                        std::size_t from, std::string_view typed) {
  // White space around an echo comes from the prompt and the Enter key.
  const std::string_view core = trim(wanted);
  const auto lead = static_cast<std::size_t>(core.data() - wanted.data());
  for (std::size_t at = text.find(wanted, from); at != kNowhere; at = text.find(wanted, at + 1)) {
    const auto echoes = [&](const std::string& line) {
      return is_echo(text.substr(0, at + lead), core, text.substr(at + lead + core.size()),
                     trim(line));
    };
    std::string lines(typed);
    std::ranges::replace(lines, '\r', '\n');
    if (core.empty() || std::ranges::none_of(split(lines, '\n'), echoes)) return at + wanted.size();
  }
  return std::nullopt;
}

// Short enough for the UART to take at once, so that no kernel message lands inside it.
std::string command_marker(std::size_t index) {
  return fmt::format("[sva-emu {}]\n", index + 1);
}

std::string autorun_script(const std::vector<std::string>& commands) {
  // The marker keeps $? for the next command.
  std::string script = "sva_emu_mark() { set -- \"$1\" $?; echo \"$1\"; return \"$2\"; }\n";
  for (std::size_t i = 0; i <= commands.size(); ++i) {
    script += fmt::format("sva_emu_mark '{}'\n", trim(command_marker(i)));
    if (i < commands.size()) script += commands[i] + "\n";
  }
  return script;
}

std::vector<std::string> output_by_command(std::string_view text, std::size_t commands) {
  std::vector<std::string> outputs;
  for (std::size_t i = 0; i <= commands; ++i) {
    const std::string marker = command_marker(i);
    const std::size_t at = text.find(marker);
    if (at == kNowhere) break;
    if (!outputs.empty()) outputs.back().resize(at);
    text.remove_prefix(at + marker.size());
    outputs.emplace_back(text);
  }
  return outputs;
}

std::string without_markers(std::string text, std::size_t commands) {
  for (std::size_t i = 0; commands != 0 && i <= commands; ++i) {
    const std::string marker = command_marker(i);
    if (const std::size_t at = text.find(marker); at != kNowhere) text.erase(at, marker.size());
  }
  return text;
}

}  // namespace tools
