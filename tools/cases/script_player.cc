#include "tools/cases/script_player.h"

#include <algorithm>
#include <utility>

namespace tools {

ScriptPlayer::ScriptPlayer(std::vector<emulator::ScriptStep> steps) : steps_(std::move(steps)) {
  take_steps();
}

// A byte at a time, so that the same output always takes the same steps.
void ScriptPlayer::write(std::string_view output) {
  for (std::size_t i = 0; i < output.size() && steps_taken_ < steps_.size(); ++i) {
    output_.append(output.substr(i, 1));
    take_steps();
  }
}

emulator::Console::Input ScriptPlayer::input(std::size_t /*wanted*/) {
  return bytes_read_ < typed_.size() ? Input::kReady : Input::kNone;
}

std::string ScriptPlayer::read(std::size_t at_most) {
  std::string bytes = typed_.substr(bytes_read_, at_most);
  bytes_read_ += bytes.size();
  return bytes;
}

void ScriptPlayer::take_steps() {
  const std::string& text = output_.text();
  for (; steps_taken_ < steps_.size(); ++steps_taken_) {
    const emulator::ScriptStep& step = steps_[steps_taken_];
    const auto end = find_printed(text, step.wait_for, search_from_, typed_);
    if (!end) {
      // What lies further back than the longest echo can no longer turn out to be a match.
      const std::size_t undecided = step.wait_for.size() + 2 * typed_.size();
      search_from_ = std::max(search_from_, text.size() - std::min(text.size(), undecided));
      return;
    }
    search_from_ = *end;
    typed_ += step.type;
  }
}

}  // namespace tools
