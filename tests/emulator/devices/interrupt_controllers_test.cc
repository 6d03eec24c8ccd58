#include <gtest/gtest.h>

#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

struct PicTest : testing::Test, FakeBoard {
  void initialise(std::uint8_t mode = 0x01) {
    for (const auto& [base, vector, cascade] :
         {std::array{0x20, 0x30, 4}, std::array{0xa0, 0x38, 2}}) {
      out(base, 0x11);
      out(base + 1, vector);
      out(base + 1, cascade);
      out(base + 1, mode);
    }
  }
  void pulse(unsigned irq) {
    pic.set_irq(irq, true);
    pic.set_irq(irq, false);
  }

  Pic& pic = board.pic();
};

TEST_F(PicTest, AMaskedRequestWaits) {
  pulse(3);
  EXPECT_FALSE(pic_output);
  out(0x21, 0xf7);
  EXPECT_TRUE(pic_output);
  EXPECT_EQ(pic.acknowledge(), 0x0b);
  EXPECT_FALSE(pic_output);
}

TEST_F(PicTest, OnlyAMoreUrgentRequestInterruptsAHandler) {
  initialise();
  pulse(4);
  EXPECT_EQ(pic.acknowledge(), 0x34);
  pulse(5);
  EXPECT_FALSE(pic_output);
  pulse(1);
  EXPECT_EQ(pic.acknowledge(), 0x31);
  out(0x20, 0x0b);
  EXPECT_EQ(in(0x20), 0x12);
  out(0x20, 0x20);
  EXPECT_FALSE(pic_output);
  out(0x20, 0x64);
  EXPECT_EQ(pic.acknowledge(), 0x35);
}

TEST_F(PicTest, TheSecondChipCascades) {
  initialise();
  pulse(3);
  pulse(12);
  pulse(13);
  EXPECT_EQ(pic.acknowledge(), 0x3c);
  out(0xa0, 0x20);
  EXPECT_FALSE(pic_output);
  out(0x20, 0x20);
  EXPECT_EQ(pic.acknowledge(), 0x3d);
}

TEST_F(PicTest, ALevelRepeatsUntilItDropsAndThenIsSpurious) {
  initialise(0x03);
  out(0x4d0, 0xff);
  EXPECT_EQ(in(0x4d0), 0xf8);
  pic.set_irq(5, true);
  EXPECT_EQ(pic.acknowledge(), 0x35);
  EXPECT_TRUE(pic_output);
  pic.set_irq(5, false);
  EXPECT_FALSE(pic_output);
  EXPECT_EQ(pic.acknowledge(), 0x37);
}

TEST_F(PicTest, PriorityRotatesAndCanBePolled) {
  initialise();
  out(0x20, 0xc4);
  pulse(1);
  pulse(6);
  out(0x20, 0x0c);
  EXPECT_EQ(in(0x20), 0x86);
  EXPECT_FALSE(pic_output);
}

struct IoApicTest : testing::Test, FakeBoard {
  IoApic& io_apic = board.io_apic();
};

TEST_F(IoApicTest, StartsWithTwentyFourMaskedPins) {
  EXPECT_EQ(read_io_apic(1), 0x170020U);
  EXPECT_EQ(read_io_apic(0x3e), 0x10000U);
  io_apic.set_pin(23, true);
  route(23);
  EXPECT_TRUE(messages.empty()) << "a masked edge is lost";
}

TEST_F(IoApicTest, AnEdgeSendsOneMessage) {
  write_io_apic(0x1b, 0x03000000);
  route(5, 0x0941);
  io_apic.set_pin(5, true);
  io_apic.set_pin(5, true);
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].vector, 0x41);
  EXPECT_EQ(messages[0].delivery_mode, 1);
  EXPECT_EQ(messages[0].destination, 3U);
  EXPECT_TRUE(messages[0].logical_destination);
  EXPECT_FALSE(messages[0].level_triggered);
}

TEST_F(IoApicTest, ALevelRepeatsAfterEachEndOfInterrupt) {
  io_apic.set_pin(16, true);
  route(16, 0x8050);
  EXPECT_EQ(read_io_apic(0x30), 0xc050U);
  io_apic.end_of_interrupt(0x51);
  EXPECT_EQ(messages.size(), 1U);
  gate.write({}, kIoApicAddress + 0x40, bytes_of(std::uint32_t{0x50}));
  EXPECT_EQ(messages.size(), 2U);
  io_apic.set_pin(16, false);
  io_apic.end_of_interrupt(0x50);
  EXPECT_EQ(messages.size(), 2U);
  EXPECT_EQ(read_io_apic(0x30), 0x8050U);
}

}  // namespace
}  // namespace emulator
