// What a kernel does between a terminal and a program: editing of lines, echo and newlines.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sva/policy.h"

namespace policies::routing {

// Linux's own struct termios.
struct TerminalModes {
  std::uint32_t input = 0;
  std::uint32_t output = 0;
  std::uint32_t control = 0;
  std::uint32_t local = 0;
  std::uint8_t discipline = 0;
  std::array<std::uint8_t, 19> characters = {};
};

class LineDiscipline {
 public:
  LineDiscipline();

  const TerminalModes& modes() const { return modes_; }
  void set_modes(const TerminalModes& modes);
  bool edits_lines() const;

  bool has_room() const;
  // Each gives what the terminal is to show.
  std::string type(std::string_view keys);
  std::string output(std::string_view text) const;

  // What the next read would give. An empty text is the end of the file.
  std::optional<std::string_view> readable() const;
  void consume(std::size_t size);
  void discard_input();
  // That a key has asked for, or 0.
  std::uint32_t take_signal();

  void visit(sva::StateVisitor& visitor);

 private:
  bool is(char key, std::size_t role) const;
  std::string type(char key);
  std::string edit(char key);
  std::string erase_character();

  TerminalModes modes_;
  std::string line_;
  std::vector<std::string> ready_;
  std::uint32_t signal_ = 0;
};

}  // namespace policies::routing
