// Plays the guest's console drivers, and reads what the host is given.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "emulator/console/console_switch.h"
#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

using std::chrono_literals::operator""ms;

constexpr std::size_t kColumns = 80;
constexpr std::size_t kRows = 25;

enum class Scrolling : std::uint8_t { kByCopying, kByStartAddress };

struct Pc : FakeBoard {
  explicit Pc(ConsoleChoice choice = ConsoleChoice::kAuto)
      : consoles(choice, time.clock, board.serial(), board.screen(),
                 [this](std::string_view text) { output += text; }) {}

  void put(std::size_t cell, char glyph, std::uint8_t colours = 7) {
    gate.write({}, VgaText::kAddress + 2 * cell,
               bytes_of(std::array{static_cast<std::uint8_t>(glyph), colours}));
  }
  void put(std::size_t cell, std::string_view text, std::uint8_t colours = 7) {
    for (const char glyph : text) put(cell++, glyph, colours);
  }
  void set_crt_word(std::uint8_t index, unsigned value) {
    board.ports().write(0x3d4, 2, index | (value & 0xff00));
    board.ports().write(0x3d4, 2, (index + 1) | (value & 0xff) << 8);
  }
  void scroll() {
    std::size_t next = start + kColumns;
    if (scrolling == Scrolling::kByCopying || 2 * (next + kRows * kColumns) > VgaText::kSize) {
      for (std::size_t cell = 0; cell < (kRows - 1) * kColumns; ++cell) {
        put(cell, gate.peek<char>(VgaText::kAddress + 2 * (next + cell)).value());
      }
      next = 0;
    }
    put(next + (kRows - 1) * kColumns, std::string(kColumns, ' '));
    set_crt_word(0x0c, start = next);
    cursor -= kColumns;
  }
  void print(std::string_view text) {
    for (const char glyph : text) {
      if (glyph == '\n') {
        cursor = (cursor / kColumns + 1) * kColumns;
      } else {
        put(start + cursor++, glyph);
      }
      if (cursor == kRows * kColumns) scroll();
    }
    set_crt_word(0x0e, start + cursor);
  }
  void send(std::string_view text) {
    for (const char byte : text) consoles.serial_byte(byte);
  }
  void open_serial_port() { out(0x3f9, 1); }
  // Without idling.
  void work(std::chrono::milliseconds duration) {
    for (; duration > 0ms; --duration) {
      time.pass(1ms);
      consoles.catch_up();
    }
  }
  std::string idle() {
    consoles.settle();
    return std::exchange(output, {});
  }

  Scrolling scrolling = Scrolling::kByStartAddress;
  std::size_t start = 0;
  std::size_t cursor = 0;
  std::string output;
  ConsoleSwitch consoles;
};

TEST(ScreenTest, ScrollingGivesEveryLineOnce) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    Pc pc;
    pc.scrolling = seed % 2 == 0 ? Scrolling::kByCopying : Scrolling::kByStartAddress;
    std::string expected;
    for (int number = 0; number < 300; ++number) {
      const std::array<std::string, 4> lines = {
          "", "y", fmt::format("line {}", number),
          "  a long start that many lines share: " + std::to_string(random() % 3)};
      // The last seeds repeat one line for whole screens.
      const std::string& line = lines[seed >= 8 ? 1 + number / 100 : random() % lines.size()];
      pc.print(line + "\n");
      expected += line + "\r\n";
      if (random() % 8 == 0) pc.consoles.settle();
    }
    EXPECT_EQ(pc.idle(), expected) << seed;
  }
}

TEST(ScreenTest, APromptKeepsItsSpaceAndEchoesAppend) {
  Pc pc;
  EXPECT_FALSE(pc.consoles.types_on_keyboard());
  pc.print("login: ");
  pc.work(19ms);
  EXPECT_EQ(pc.output, "");
  pc.work(1ms);
  EXPECT_EQ(std::exchange(pc.output, {}), "login: ");
  EXPECT_TRUE(pc.consoles.types_on_keyboard());
  pc.print("ro");
  EXPECT_EQ(pc.idle(), "ro");
  --pc.cursor;
  pc.print("x\n");
  EXPECT_EQ(pc.idle(), "\bx\r\n");
}

TEST(ScreenTest, ADrawnCursorIsACursor) {
  Pc pc;
  pc.board.ports().write(0x3d4, 2, 0x200a);
  pc.put(0, "# ");
  pc.put(2, ' ', 0x70);
  EXPECT_EQ(pc.idle(), "# ");
  pc.put(2, "ls");
  pc.put(kColumns, ' ', 0x70);
  EXPECT_EQ(pc.idle(), "ls\r\n");
}

TEST(ScreenTest, GlyphsNeverBecomeControlCharacters) {
  Pc pc;
  pc.put(0, "\x1b[2J\x07\x7f\x9b\xc9\xcd");
  pc.put(9, "ok", 0x1e);
  EXPECT_EQ(pc.idle(), "←[2J•⌂¢╔═\033[93;44mok\033[m");
}

// Understands just what the stream may use.
struct Terminal {
  void take(std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (text[at] == '\033') {
        const std::size_t end = text.find_first_of("ABCK", at);
        move(text[end], end == at + 2 ? 0 : std::stoi(std::string(text.substr(at + 2, 3))));
        at = end;
      } else if (text[at] == '\n') {
        lines.resize(std::max(lines.size(), ++row + 1));
      } else if (text[at] == '\r' || text[at] == '\b') {
        column = text[at] == '\r' ? 0 : column - 1;
      } else {
        lines.at(row).resize(kColumns, ' ');
        lines[row].at(column++) = text[at];
      }
    }
  }
  void move(char command, std::size_t count) {
    row += command == 'A' ? -count : command == 'B' ? count : 0;
    column += command == 'C' ? count : 0;
    lines.at(row).resize(command == 'K' ? column : kColumns, ' ');
  }

  std::vector<std::string> lines{1};
  std::size_t row = 0;
  std::size_t column = 0;
};

TEST(ScreenTest, ATerminalEndsUpShowingWhatTheScreenDoes) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Pc pc;
    Terminal terminal;
    for (int round = 0; round < 100; ++round) {
      for (unsigned changes = random() % 3 == 0 ? 40 : 1; changes > 0; --changes) {
        pc.cursor = random() % 2 == 0 ? pc.cursor : random() % (kRows * kColumns);
        pc.print(std::string(random() % 30, "ab  \n"[random() % 5]));
      }
      pc.print("c");
      terminal.take(pc.idle());
      if (pc.cursor == 0) continue;
      ASSERT_EQ(terminal.column, pc.cursor % kColumns) << seed << " " << round;
      const ScreenFrame frame = pc.board.screen().take_frame();
      for (std::size_t row = 0; row < kRows; ++row) {
        const std::size_t line = terminal.row - pc.cursor / kColumns + row;
        std::string shown = line < terminal.lines.size() ? terminal.lines[line] : "";
        shown.resize(kColumns, ' ');
        std::string wanted;
        for (const auto cell : frame.rows[row]) wanted += static_cast<char>(cell.glyph);
        ASSERT_EQ(shown, wanted) << seed << " " << round << " " << row;
      }
    }
  }
}

TEST(ConsoleSwitchTest, WhatGoesToBothIsGivenOnce) {
  for (const bool screen_first : {false, true}) {
    Pc pc;
    std::string expected;
    for (int number = 0; number < 60; ++number) {
      const std::string line = fmt::format("message {}{}\n", number, std::string(number * 2L, 'x'));
      if (screen_first) pc.print(line);
      pc.send(line);
      if (!screen_first) pc.print(line);
      pc.work(7ms);
      expected += line;
    }
    pc.work(5000ms);
    pc.consoles.finish();
    EXPECT_EQ(pc.idle(), expected);
    EXPECT_FALSE(pc.consoles.types_on_keyboard());
  }
}

TEST(ConsoleSwitchTest, TheScreenStaysHiddenWhileTheSerialPortIsRead) {
  Pc pc;
  pc.send("booting\n");
  pc.print("tty1 login: ");
  pc.work(1000ms);
  pc.open_serial_port();
  pc.send("ttyS0 login: ");
  pc.work(5000ms);
  pc.consoles.finish();
  EXPECT_EQ(pc.idle(), "booting\nttyS0 login: ");
  EXPECT_FALSE(pc.consoles.types_on_keyboard());
}

TEST(ConsoleSwitchTest, TheScreenTakesOverFromAPortThatNobodyReads) {
  Pc pc;
  pc.print("a kernel message\n");
  pc.send("a kernel message\n");
  pc.print("shell# ");
  pc.work(2100ms);
  EXPECT_EQ(pc.idle(), "a kernel message\nshell# ");
  pc.send("another message\n");
  pc.print("\nanother message\n");
  EXPECT_EQ(pc.idle(), "\r\nanother message\n");
  EXPECT_TRUE(pc.consoles.types_on_keyboard());
  pc.open_serial_port();
  pc.send("login: ");
  EXPECT_FALSE(pc.consoles.types_on_keyboard());
}

TEST(ConsoleSwitchTest, AnEchoMayComeInPieces) {
  Pc pc;
  pc.send("a kernel message (so far)\n");
  pc.print("a kernel message (so f");
  pc.work(30ms);
  pc.print("ar)");
  pc.consoles.finish();
  EXPECT_EQ(pc.idle(), "a kernel message (so far)\n");
}

TEST(ConsoleSwitchTest, TheFirmwareYieldsToALoaderOnTheSerialPort) {
  Pc pc;
  pc.consoles.firmware_byte('a');
  pc.send("b");
  pc.consoles.firmware_byte('b');
  pc.work(2000ms);
  pc.consoles.firmware_byte('c');
  EXPECT_EQ(pc.idle(), "abc");
}

TEST(ConsoleSwitchTest, AChoiceOverridesAllThat) {
  for (const auto& [choice, expected] :
       {std::pair(ConsoleChoice::kSerial, "serial"), std::pair(ConsoleChoice::kScreen, "screen")}) {
    Pc pc(choice);
    pc.print("screen");
    pc.work(100ms);
    pc.send("serial");
    pc.consoles.finish();
    EXPECT_EQ(pc.idle(), expected);
    EXPECT_EQ(pc.consoles.types_on_keyboard(), choice == ConsoleChoice::kScreen);
  }
}

}  // namespace
}  // namespace emulator
