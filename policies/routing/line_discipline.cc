#include "policies/routing/line_discipline.h"

#include <termios.h>

#include <csignal>
#include <utility>

#include "sva/state.h"

namespace policies::routing {
namespace {

constexpr std::size_t kLongestLine = 4095;

constexpr std::uint8_t control(char letter) {
  return letter ^ 0x40;
}

}  // namespace

LineDiscipline::LineDiscipline()
    : modes_{.input = ICRNL | IUTF8,
             .output = OPOST | ONLCR,
             .control = B38400 | CS8 | CREAD,
             .local = ISIG | ICANON | ECHO | ECHOE | ECHOK | IEXTEN} {
  auto& characters = modes_.characters;
  characters[VINTR] = control('C');
  characters[VQUIT] = control('\\');
  characters[VERASE] = control('?');
  characters[VKILL] = control('U');
  characters[VEOF] = control('D');
  characters[VWERASE] = control('W');
  characters[VMIN] = 1;
}

void LineDiscipline::set_modes(const TerminalModes& modes) {
  modes_ = modes;
  if (edits_lines()) return;
  std::string all;
  for (const std::string& part : std::exchange(ready_, {})) all += part;
  all += std::exchange(line_, {});
  if (!all.empty()) ready_.push_back(std::move(all));
}

bool LineDiscipline::edits_lines() const {
  return (modes_.local & ICANON) != 0;
}

bool LineDiscipline::has_room() const {
  return ready_.size() < kLongestLine && (ready_.empty() || ready_.back().size() <= kLongestLine);
}

bool LineDiscipline::is(char key, std::size_t role) const {
  return key != '\0' && static_cast<std::uint8_t>(key) == modes_.characters.at(role);
}

std::string LineDiscipline::type(std::string_view keys) {
  std::string echo;
  for (const char key : keys) echo += type(key);
  return output(echo);
}

std::string LineDiscipline::type(char key) {
  if (key == '\r' && (modes_.input & IGNCR) != 0) return "";
  if (key == '\r' && (modes_.input & ICRNL) != 0) {
    key = '\n';
  } else if (key == '\n' && (modes_.input & INLCR) != 0) {
    key = '\r';
  }
  std::string echo(1, key);
  if ((modes_.local & ISIG) != 0 && (is(key, VINTR) || is(key, VQUIT))) {
    signal_ = is(key, VINTR) ? SIGINT : SIGQUIT;
    discard_input();
    echo = {'^', static_cast<char>(control(key))};
  } else if (edits_lines()) {
    echo = edit(key);
  } else {
    (ready_.empty() ? ready_.emplace_back() : ready_.back()) += key;
  }
  const bool echoes_newline = key == '\n' && edits_lines() && (modes_.local & ECHONL) != 0;
  return (modes_.local & ECHO) != 0 || echoes_newline ? echo : "";
}

std::string LineDiscipline::edit(char key) {
  std::string echo;
  if (is(key, VERASE)) {
    echo = erase_character();
  } else if (is(key, VKILL)) {
    while (!line_.empty()) echo += erase_character();
  } else if (is(key, VWERASE)) {
    while (line_.ends_with(' ')) echo += erase_character();
    while (!line_.empty() && !line_.ends_with(' ')) echo += erase_character();
  } else if (is(key, VEOF)) {
    ready_.push_back(std::exchange(line_, {}));
  } else if (key == '\n' || is(key, VEOL)) {
    ready_.push_back(std::exchange(line_, {}) + key);
    echo = key;
  } else if (line_.size() < kLongestLine) {
    line_ += key;
    echo = key;
  }
  return echo;
}

std::string LineDiscipline::erase_character() {
  if (line_.empty()) return "";
  while (line_.size() > 1 && (static_cast<std::uint8_t>(line_.back()) & 0xc0U) == 0x80) {
    line_.pop_back();
  }
  line_.pop_back();
  return "\b \b";
}

std::string LineDiscipline::output(std::string_view text) const {
  const bool adds_returns = (modes_.output & OPOST) != 0 && (modes_.output & ONLCR) != 0;
  std::string shown;
  for (const char letter : text) {
    if (letter == '\n' && adds_returns) shown += '\r';
    shown += letter;
  }
  return shown;
}

std::optional<std::string_view> LineDiscipline::readable() const {
  if (ready_.empty()) return std::nullopt;
  return ready_.front();
}

void LineDiscipline::consume(std::size_t size) {
  ready_.front().erase(0, size);
  if (ready_.front().empty()) ready_.erase(ready_.begin());
}

void LineDiscipline::discard_input() {
  line_.clear();
  ready_.clear();
}

std::uint32_t LineDiscipline::take_signal() {
  return std::exchange(signal_, 0);
}

void LineDiscipline::visit(sva::StateVisitor& visitor) {
  visitor.field("modes", modes_);
  visit_value(visitor, "line", line_);
  visit_each(visitor, "ready", ready_);
  visitor.field("signal", signal_);
}

}  // namespace policies::routing
