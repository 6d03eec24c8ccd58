#include "emulator/input/scripted_console.h"

#include <utility>

namespace emulator {

ScriptedConsole::ScriptedConsole(std::vector<ScriptStep> steps) : steps_(std::move(steps)) {
  take_matching_steps();
}

const ScriptStep* ScriptedConsole::waiting_for() const {
  return next_step_ < steps_.size() ? &steps_[next_step_] : nullptr;
}

void ScriptedConsole::write(std::string_view output) {
  for (const char byte : output) {
    const ScriptStep* step = waiting_for();
    if (step == nullptr) {
      return;
    }
    recent_output_ += byte;
    if (recent_output_.size() > step->wait_for.size()) {
      recent_output_.erase(0, 1);
    }
    take_matching_steps();
  }
}

void ScriptedConsole::take_matching_steps() {
  while (waiting_for() != nullptr && waiting_for()->wait_for == recent_output_) {
    to_type_ += steps_[next_step_++].type;
    recent_output_.clear();
  }
}

Console::Input ScriptedConsole::input(std::size_t /*wanted*/) {
  return to_type_.empty() ? Input::kNone : Input::kReady;
}

std::string ScriptedConsole::read(std::size_t at_most) {
  std::string typed = to_type_.substr(0, at_most);
  to_type_.erase(0, typed.size());
  return typed;
}

}  // namespace emulator
