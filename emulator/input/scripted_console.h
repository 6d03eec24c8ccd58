// A console that waits for text and then types text. What it types, and at which position, follows
// from the guest's output alone.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/input/console.h"

namespace emulator {

struct ScriptStep {
  std::string wait_for = {};  // exact text, printed after the last step's match; empty: do not wait
  std::string type = {};      // no newline is added
};

// Keeps no transcript: Machine::observe_output gives that.
class ScriptedConsole final : public Console {
 public:
  explicit ScriptedConsole(std::vector<ScriptStep> steps);

  // The first step whose text has not appeared, or null.
  const ScriptStep* waiting_for() const;

  void write(std::string_view output) override;
  Input input(std::size_t wanted) override;
  std::string read(std::size_t at_most) override;

 private:
  void take_matching_steps();

  std::vector<ScriptStep> steps_;
  std::size_t next_step_ = 0;
  std::string recent_output_;
  std::string to_type_;
};

}  // namespace emulator
