#include "emulator/console/screen_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace emulator {
namespace {

using Cell = ScreenFrame::Cell;
using Row = ScreenFrame::Row;

constexpr int kRows = ScreenFrame::kRows;
// Further back than this, a line is printed again from its start.
constexpr int kMostBackspaces = 8;

constexpr std::u16string_view kLowGlyphs = u" ☺☻♥♦♣♠•◘○◙♂♀♪♫☼►◄↕‼¶§▬↨↑↓→←∟↔▲▼";
constexpr std::u16string_view kHighGlyphs =
    u"⌂ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»"
    u"░▒▓│┤╡╢╖╕╣║╗╝╜╛┐└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀"
    u"αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■ ";
static_assert(kLowGlyphs.size() == 0x20 && kHighGlyphs.size() == 0x100 - 0x7f);

void add_glyph(std::uint8_t glyph, std::string& text) {
  unsigned code = glyph;
  if (glyph < kLowGlyphs.size()) {
    code = kLowGlyphs[glyph];
  } else if (glyph >= 0x7f) {
    code = kHighGlyphs[glyph - 0x7f];
  }
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  if (code < 0x800) {
    text += static_cast<char>(0xc0 | code >> 6);
  } else {
    text += static_cast<char>(0xe0 | code >> 12);
    text += static_cast<char>(0x80 | (code >> 6 & 0x3f));
  }
  text += static_cast<char>(0x80 | (code & 0x3f));
}

void add_cells(std::span<const Cell> cells, std::string& text) {
  std::uint8_t colours = 0;
  const auto use = [&](std::uint8_t wanted) {
    constexpr std::string_view kAnsiOrder = "04261537";
    if (std::exchange(colours, wanted) != wanted) {
      text += wanted == 0 ? "\033[m"
                          : fmt::format("\033[{}{};4{}m", (wanted & 8) != 0 ? 9 : 3,
                                        kAnsiOrder[wanted & 7], kAnsiOrder[wanted >> 4 & 7]);
    }
  };
  for (const Cell& cell : cells) {
    use(cell.colours);
    add_glyph(cell.glyph, text);
  }
  use(0);
}

int length_of(const Row& row) {
  const auto last =
      std::find_if(row.rbegin(), row.rend(), [](Cell cell) { return cell != Cell{}; });
  return static_cast<int>(row.rend() - last);
}

bool goes_on_as(const Row& earlier, int length, const Row& later) {
  return std::equal(earlier.begin(), earlier.begin() + length, later.begin(),
                    [](Cell one, Cell other) { return one.glyph == other.glyph; });
}

}  // namespace

void ScreenStream::draw(const ScreenFrame& frame, std::string& text) {
  scroll(scroll_of(frame));
  for (int row = 0; row < kRows; ++row) {
    if (shown_[row] != frame.rows[row]) {
      draw_row(row, frame.rows[row], text);
    }
  }
  if (frame.cursor && !displaced_) {
    move_to(*frame.cursor / ScreenFrame::kColumns, *frame.cursor % ScreenFrame::kColumns, text);
  }
}

void ScreenStream::make_way(std::string& text) {
  if (!std::exchange(displaced_, true) && row_ != last_row_) {
    move_to(last_row_, length_of(shown_[std::max(last_row_, 0)]), text);
  }
}

int ScreenStream::rows_in_use() const {
  int rows = kRows;
  while (rows > 0 && length_of(shown_[rows - 1]) == 0) {
    --rows;
  }
  return rows;
}

// The shift that keeps the most lines, or else one that leaves the whole page behind. A wrong guess
// costs only tidiness, since whatever differs afterwards is drawn.
int ScreenStream::scroll_of(const ScreenFrame& frame) const {
  const int used = rows_in_use();
  std::array<int, kRows> lengths = {};
  std::ranges::transform(shown_, lengths.begin(), length_of);
  int best = used == 0 ? 0 : std::max(used, last_row_);
  int best_gain = 0;
  for (int shift = 0; shift < used; ++shift) {
    int kept = 0;
    int lost = 0;
    for (int row = shift; row < used; ++row) {
      if (goes_on_as(shown_[row], lengths[row], frame.rows[row - shift])) {
        kept += lengths[row] != 0 ? 1 : 0;
      } else if (row != used - 1 || length_of(frame.rows[row - shift]) == 0) {
        // Otherwise it may be a line that is being edited.
        ++lost;
      }
    }
    if (shift != 0 && shift == frame.likely_scroll && kept != 0 && lost == 0) {
      return shift;
    }
    if (kept - lost > best_gain || (shift == 0 && kept == lost)) {
      best = shift;
      best_gain = kept - lost;
    }
  }
  return best;
}

void ScreenStream::scroll(int rows) {
  std::fill(std::shift_left(shown_.begin(), shown_.end(), rows), shown_.end(), Row{});
  row_ -= rows;
  last_row_ -= rows;
}

void ScreenStream::draw_row(int row, const Row& cells, std::string& text) {
  Row& shown = shown_[row];
  if (std::exchange(displaced_, false)) {
    row_ = last_row_ = row;
    column_ = 0;
    shown = {};
  }
  const int old_length = length_of(shown);
  const int length = length_of(cells);
  int from = static_cast<int>(std::ranges::mismatch(shown, cells).in1 - shown.begin());
  if (from < old_length && (row != row_ || from < column_ - kMostBackspaces || from > column_)) {
    from = 0;
  }
  from = std::min(from, length);
  move_to(row, from, text);
  add_cells(std::span(cells).subspan(from, length - from), text);
  if (length < old_length) {
    text += "\033[K";
  }
  column_ = length;
  shown = cells;
}

void ScreenStream::move_to(int row, int column, std::string& text) {
  if (row < row_) {
    text += fmt::format("\033[{}A", row_ - row);
    row_ = row;
  } else if (const int down = std::min(row - 1, last_row_) - row_; down > 0) {
    text += fmt::format("\033[{}B", down);
    row_ += down;
  }
  for (; row_ < row; ++row_) {
    text += "\r\n";
    column_ = 0;
  }
  last_row_ = std::max(last_row_, row);

  if (column < column_) {
    // After the last column, terminals differ on where the cursor is.
    if (column != 0 && column_ - column <= kMostBackspaces && column_ < ScreenFrame::kColumns) {
      text.append(column_ - column, '\b');
      column_ = column;
    } else {
      text += '\r';
      column_ = 0;
    }
  }
  if (const int over = std::min(column, length_of(shown_[std::max(row, 0)])) - column_; over > 0) {
    text += fmt::format("\033[{}C", over);
    column_ += over;
  }
  text.append(column - column_, ' ');
  column_ = column;
}

void ScreenStream::visit(cpu::StateVisitor& visitor) {
  visitor.field("shown", shown_);
  visitor.field("row", row_);
  visitor.field("column", column_);
  visitor.field("last_row", last_row_);
  visitor.field("displaced", displaced_);
}

}  // namespace emulator
