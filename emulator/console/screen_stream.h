// Turns frames of the screen into text for a terminal or a pipe. A guest that only prints and
// scrolls gives plain lines. Changes above the last line use relative cursor movement, and coloured
// backgrounds are kept, so that menus can be used. No guest byte becomes a control character.
#pragma once

#include <array>
#include <string>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/screen_frame.h"

namespace emulator {

class ScreenStream {
 public:
  // These add to `text`.
  void draw(const ScreenFrame& frame, std::string& text);
  // Other text is about to follow ours. The next change starts on a line of its own.
  void make_way(std::string& text);

  void visit(cpu::StateVisitor& visitor);

 private:
  int scroll_of(const ScreenFrame& frame) const;
  int rows_in_use() const;
  void scroll(int rows);
  void draw_row(int row, const ScreenFrame::Row& cells, std::string& text);
  void move_to(int row, int column, std::string& text);

  std::array<ScreenFrame::Row, ScreenFrame::kRows> shown_ = {};
  // The terminal's cursor, and the last row that the terminal has. Either may have scrolled off.
  int row_ = 0;
  int column_ = 0;
  int last_row_ = 0;
  bool displaced_ = false;  // by other text
};

}  // namespace emulator
