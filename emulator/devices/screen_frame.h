// What the text screen shows at one moment.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace emulator {

struct ScreenFrame {
  static constexpr int kColumns = 80;
  static constexpr int kRows = 25;

  struct Cell {
    std::uint8_t glyph = ' ';  // in code page 437
    std::uint8_t colours = 0;  // the VGA's attribute, or 0 for any text on black

    bool operator==(const Cell&) const = default;
  };
  using Row = std::array<Cell, kColumns>;

  std::array<Row, kRows> rows = {};
  std::optional<int> cursor = std::nullopt;  // in cells from the top left
  // How many rows it seems to have scrolled since the last frame. Equal rows would not show it.
  int likely_scroll = 0;
};

}  // namespace emulator
