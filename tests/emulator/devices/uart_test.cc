#include <gtest/gtest.h>

#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

constexpr std::uint16_t kData = 0x3f8, kEnable = 0x3f9, kCause = 0x3fa, kFifo = 0x3fa,
                        kLineControl = 0x3fb, kModemControl = 0x3fc, kLineStatus = 0x3fd,
                        kModemStatus = 0x3fe;

struct UartTest : testing::Test, FakeBoard {
  void open() {
    out(kFifo, 0x87);
    out(kModemControl, 0x0b);
    out(kEnable, 0x01);
    time.pass(Uart::kSettlingTime);
  }

  Uart& uart = board.serial();
};

TEST_F(UartTest, SendsEveryByteValueButNotTheDivisor) {
  out(kLineControl, 0x83);
  out(kData, 1);
  EXPECT_EQ(in(kData), 1);
  out(kLineControl, 0x03);
  std::string expected;
  for (int byte = 0; byte < 256; ++byte) {
    ASSERT_EQ(in(kLineStatus), 0x60);
    out(kData, byte);
    expected += static_cast<char>(byte);
  }
  EXPECT_EQ(sent, expected);
}

TEST_F(UartTest, EachByteSentGivesANewEdge) {
  route(kSerialIrq);
  out(kEnable, 0x02);
  out(kData, 'a');
  out(kData, 'b');
  EXPECT_EQ(messages.size(), 3U);
  EXPECT_EQ(in(kCause), 0x02);
  EXPECT_EQ(in(kCause), 0x01);
}

TEST_F(UartTest, ReceivesInOrderAndOnlyIntoAnEmptyFifo) {
  route(kSerialIrq);
  open();
  ASSERT_TRUE(uart.ready());
  ASSERT_EQ(uart.capacity(), 16U);
  uart.receive("12345678");
  EXPECT_EQ(messages.size(), 1U);
  EXPECT_EQ(in(kCause), 0xc4);
  EXPECT_EQ(in(kData), '1');
  EXPECT_EQ(in(kCause), 0xcc) << "below the trigger level";
  EXPECT_FALSE(uart.ready());
  std::string rest;
  while ((in(kLineStatus) & 1) != 0) {
    rest += static_cast<char>(in(kData));
  }
  EXPECT_EQ(rest, "2345678");
  EXPECT_EQ(in(kCause), 0xc1);
  EXPECT_TRUE(uart.ready());
}

TEST_F(UartTest, AProbeIsNotMistakenForAReader) {
  out(kEnable, 0x0f);
  EXPECT_FALSE(uart.ready());
  out(kEnable, 0);
  time.pass(10 * Uart::kSettlingTime);
  EXPECT_FALSE(uart.ready());
  out(kFifo, 0x07);
  out(kEnable, 0x01);
  EXPECT_FALSE(uart.ready());
  time.pass(Uart::kSettlingTime);
  EXPECT_TRUE(uart.ready());
}

TEST_F(UartTest, PollingShowsAReader) {
  for (int poll = 0; poll < Uart::kPollsWhenListening; ++poll) {
    EXPECT_FALSE(uart.ready());
    in(kLineStatus);
  }
  EXPECT_TRUE(uart.ready());
  EXPECT_EQ(uart.capacity(), 1U);
  out(kData, 'x');
  EXPECT_FALSE(uart.ready());
}

TEST_F(UartTest, PollingFromATimerShowsASlowReader) {
  out(kFifo, 0x01);
  in(kLineStatus);
  in(kLineStatus);
  EXPECT_FALSE(uart.ready());
  time.pass(Uart::kSettlingTime);
  EXPECT_FALSE(uart.ready());
  in(kLineStatus);
  EXPECT_TRUE(uart.ready());
  EXPECT_EQ(uart.capacity(), Uart::kKeysPerTick);
  out(kData, 'x');
  EXPECT_FALSE(uart.ready());
}

TEST_F(UartTest, DroppingRequestToSendHoldsInputBack) {
  open();
  out(kModemControl, 0x09);
  EXPECT_FALSE(uart.ready());
  out(kModemControl, 0x0b);
  EXPECT_TRUE(uart.ready());
}

TEST_F(UartTest, LoopbackReturnsDataAndModemLinesAndOverruns) {
  open();
  out(kModemControl, 0x1a);
  EXPECT_FALSE(uart.ready());
  EXPECT_EQ(in(kModemStatus), 0x92);
  EXPECT_EQ(in(kModemStatus), 0x90);
  for (int byte = 0; byte < 17; ++byte) {
    out(kData, 'a' + byte);
  }
  EXPECT_EQ(in(kLineStatus), 0x63);
  EXPECT_EQ(in(kLineStatus), 0x61);
  EXPECT_EQ(in(kData), 'a');
  EXPECT_EQ(sent, "");
}

}  // namespace
}  // namespace emulator
