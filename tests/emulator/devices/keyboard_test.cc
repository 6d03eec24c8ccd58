#include <gtest/gtest.h>

#include <set>
#include <vector>

#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

using Codes = std::vector<std::uint8_t>;

struct KeyboardTest : testing::Test, FakeBoard {
  Codes drain() {
    Codes codes;
    while ((in(0x64) & 1) != 0) codes.push_back(in(0x60));
    return codes;
  }
  Codes type(std::string_view key) {
    EXPECT_TRUE(board.keyboard().ready());
    board.keyboard().type(key);
    return drain();
  }
  Codes command(std::uint16_t port, std::uint8_t value) {
    out(port, value);
    return drain();
  }
};

TEST_F(KeyboardTest, KeysArePressedAndReleasedWithAnInterruptForEachCode) {
  route(kKeyboardIrq);
  EXPECT_EQ(type("A"), (Codes{0x2a, 0x1e, 0x9e, 0xaa}));
  EXPECT_EQ(messages.size(), 4U);
  EXPECT_EQ(type("\n"), (Codes{0x1c, 0x9c}));
  EXPECT_EQ(type(" "), (Codes{0x39, 0xb9}));
  EXPECT_EQ(type("\003"), (Codes{0x1d, 0x2e, 0xae, 0x9d}));
  EXPECT_EQ(type("\033"), (Codes{0x01, 0x81}));
  EXPECT_EQ(type("\033[A"), (Codes{0xe0, 0x48, 0xe0, 0xc8}));
  EXPECT_EQ(type("\033[21~"), (Codes{0x44, 0xc4}));
  EXPECT_EQ(type("\033[3;1R"), Codes{});
  EXPECT_EQ(type("\xc3"), Codes{});
}

TEST_F(KeyboardTest, EachPrintableCharacterHasItsOwnKeysInBothSets) {
  std::set<Codes> seen = {{}};
  for (const std::uint8_t configuration : {0x41, 0x01}) {
    out(0x64, 0x60);
    out(0x60, configuration);
    for (char key = ' '; key <= '~'; ++key) EXPECT_TRUE(seen.insert(type({&key, 1})).second) << key;
  }
  EXPECT_EQ(type("a"), (Codes{0x1c, 0xf0, 0x1c}));
}

TEST_F(KeyboardTest, AnswersADriversProbe) {
  EXPECT_EQ(command(0x64, 0xaa), Codes{0x55});
  EXPECT_EQ(command(0x64, 0xab), Codes{0x00});
  EXPECT_EQ(command(0x60, 0xff), (Codes{0xfa, 0xaa}));
  EXPECT_EQ(command(0x60, 0xf2), (Codes{0xfa, 0xab, 0x41}));
  EXPECT_EQ(command(0x60, 0xf5), Codes{0xfa});
  EXPECT_FALSE(board.keyboard().ready());
  EXPECT_EQ(command(0x60, 0xf4), Codes{0xfa});
  EXPECT_TRUE(board.keyboard().ready());
}

TEST_F(KeyboardTest, ACommandToTheControllerLosesNoKey) {
  board.keyboard().type("a");
  EXPECT_FALSE(board.keyboard().ready());
  EXPECT_EQ(command(0x64, 0x20), (Codes{0x65, 0x1e, 0x9e}));
}

}  // namespace
}  // namespace emulator
