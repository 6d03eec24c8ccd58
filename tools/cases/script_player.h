// Plays a case's script. Unlike emulator::ScriptedConsole, its waits see the console as
// expectations do: as plain text, in which the echo of what was typed does not count.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/input/console.h"
#include "emulator/input/scripted_console.h"
#include "tools/cases/transcript.h"

namespace tools {

class ScriptPlayer final : public emulator::Console {
 public:
  explicit ScriptPlayer(std::vector<emulator::ScriptStep> steps);

  std::size_t steps_taken() const { return steps_taken_; }
  const std::string& typed() const { return typed_; }

  void write(std::string_view output) override;
  Input input(std::size_t wanted) override;
  std::string read(std::size_t at_most) override;

 private:
  void take_steps();

  std::vector<emulator::ScriptStep> steps_;
  std::size_t steps_taken_ = 0;
  PlainText output_;
  std::size_t search_from_ = 0;
  std::string typed_;
  std::size_t bytes_read_ = 0;
};

}  // namespace tools
