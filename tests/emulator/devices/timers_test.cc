#include <gtest/gtest.h>

#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

using std::chrono::hours;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;

TEST(VirtualClockTest, TimersFireAtTheirTimeInAFixedOrder) {
  FakeTime time;
  std::vector<std::pair<int, std::uint64_t>> fired;
  const auto add = [&](int name) {
    return time.clock.add_timer([&, name] { fired.emplace_back(name, time.clock.now().count()); });
  };
  const std::array timers = {add(0), add(1), add(2), add(3)};
  time.clock.arm(timers[2], cpu::Time(50));
  time.clock.arm(timers[1], cpu::Time(50));
  time.clock.arm(timers[0], cpu::Time(70));
  time.clock.arm(timers[3], cpu::Time(60));
  time.clock.disarm(timers[3]);
  time.pass(cpu::Time(100));
  EXPECT_EQ(fired, (decltype(fired){{1, 50}, {2, 50}, {0, 70}}));
}

TEST(VirtualClockTest, SkipsStopAtTheDeadlineAndShiftTheLimit) {
  FakeTime time;
  const cpu::TimerId timer = time.clock.add_timer([] {});
  time.clock.arm(timer, cpu::Time::max());
  EXPECT_FALSE(time.clock.next_deadline());
  time.clock.arm(timer, cpu::Time(1000));
  time.steps = 10;
  time.clock.skip_towards(cpu::Time(5000));
  EXPECT_EQ(time.clock.now().count(), 1000U);
  time.clock.arm(timer, cpu::Time(1005));
  EXPECT_EQ(time.limit, 15U);
  time.clock.arm(timer, cpu::Time(3));
  EXPECT_EQ(time.limit, 10U);
}

struct PitTest : testing::Test, FakeBoard {
  void program(unsigned counter, unsigned mode, std::uint16_t count) {
    out(0x43, counter << 6 | 0x30 | mode << 1);
    out(0x40 + counter, count & 0xff);
    out(0x40 + counter, count >> 8);
  }
  unsigned count(unsigned counter) {
    const unsigned low = in(0x40 + counter);
    return low | in(0x40 + counter) << 8;
  }
};

TEST_F(PitTest, PeriodicModesInterruptAtTheirRate) {
  for (const unsigned mode : {2, 3}) {
    program(0, mode, 11932);
    route(kTimerIoApicPin);
    messages.clear();
    time.pass(milliseconds(1005));
    EXPECT_EQ(messages.size(), 100U) << "mode " << mode;
  }
}

TEST_F(PitTest, OneShotModesInterruptOnce) {
  for (const unsigned mode : {0, 4}) {
    program(0, mode, 1193);
    route(kTimerIoApicPin);
    messages.clear();
    time.pass(microseconds(990));
    EXPECT_EQ(messages.size(), 0U) << "mode " << mode;
    time.pass(microseconds(20));
    EXPECT_EQ(messages.size(), 1U) << "mode " << mode;
    EXPECT_FALSE(time.clock.next_deadline());
  }
}

TEST_F(PitTest, PortSixtyOneGatesAndShowsTheThirdCounter) {
  program(2, 0, 2000);
  time.pass(seconds(1));
  EXPECT_EQ(count(2), 2000U);
  out(0x61, 1);
  time.pass(milliseconds(1));
  EXPECT_EQ(count(2), 2000U - 1193);
  EXPECT_EQ(in(0x61) & 0x21, 0x01);
  time.pass(milliseconds(1));
  EXPECT_EQ(in(0x61) & 0x21, 0x21);
}

TEST_F(PitTest, LatchesHoldTheCountAndStatus) {
  program(0, 2, 0);
  time.pass(milliseconds(1));
  out(0x43, 0xc2);
  time.pass(milliseconds(1));
  EXPECT_EQ(in(0x40), 0xb4);
  EXPECT_EQ(count(0), 65536U - 1193);
  EXPECT_EQ(count(0), 65536U - 2386);
}

TEST_F(PitTest, CountsInDecimal) {
  out(0x43, 0x31);
  out(0x40, 0x00);
  out(0x40, 0x20);
  time.pass(milliseconds(1));
  EXPECT_EQ(count(0), 0x0807U);
}

struct RtcTest : testing::Test, FakeBoard {
  std::uint8_t get(std::uint8_t index) {
    out(0x70, index);
    return in(0x71);
  }
  void set(std::uint8_t index, std::uint8_t value) {
    out(0x70, index);
    out(0x71, value);
  }
  // In BCD, this reads as the date and time.
  std::uint64_t stamp() {
    std::uint64_t digits = 0;
    for (const std::uint8_t index : {0x32, 9, 8, 7, 4, 2, 0}) {
      digits = digits << 8 | get(index);
    }
    return digits;
  }
};

TEST_F(RtcTest, KeepsTheCalendarFromTheStartTime) {
  EXPECT_EQ(stamp(), 0x20240228'235958U);
  time.pass(seconds(2));
  EXPECT_EQ(stamp(), 0x20240229'000000U);
  EXPECT_EQ(get(6), 5) << "Thursday";
  time.pass(hours(24 * 366));
  EXPECT_EQ(stamp(), 0x20250301'000000U);
  EXPECT_FALSE(time.clock.next_deadline());
}

TEST_F(RtcTest, WarnsJustBeforeAnUpdate) {
  time.pass(microseconds(999'700));
  EXPECT_EQ(get(0x0a), 0x26);
  time.pass(microseconds(100));
  EXPECT_EQ(get(0x0a), 0xa6);
}

TEST_F(RtcTest, CanBeSetInBinaryWithTwelveHours) {
  set(0x0b, 0x84);
  set(0x0a, 0x76);
  for (const auto& [index, value] :
       {std::pair{0x32, 19}, {9, 99}, {8, 12}, {7, 31}, {4, 0x8b}, {2, 59}, {0, 59}}) {
    set(index, value);
  }
  time.pass(milliseconds(7300));
  set(0x0b, 0x04);
  set(0x0a, 0x26);
  time.pass(milliseconds(499));
  EXPECT_EQ(get(0), 59);
  time.pass(milliseconds(2));
  EXPECT_EQ(stamp(), 0x14000101'0c0000U);
}

TEST_F(RtcTest, TheAlarmInterruptsOnce) {
  route(kRtcIrq);
  set(1, 0x03);
  set(3, 0x00);
  set(5, 0xff);
  set(0x0b, 0x22);
  time.pass(milliseconds(4999));
  EXPECT_EQ(messages.size(), 0U);
  time.pass(milliseconds(2));
  EXPECT_EQ(messages.size(), 1U);
  EXPECT_EQ(get(0x0c) & 0xb0, 0xb0);
  EXPECT_EQ(get(0x0c), 0);
}

TEST_F(RtcTest, ThePeriodicInterruptNeedsItsFlagRead) {
  route(kRtcIrq);
  set(0x0b, 0x42);
  time.pass(seconds(1));
  EXPECT_EQ(messages.size(), 1U);
  for (int poll = 0; poll < 10'000; ++poll) {
    get(0x0c);
    time.pass(microseconds(100));
  }
  EXPECT_EQ(messages.size(), 1U + 1024);
}

TEST(AcpiTimerTest, CountsThirtyTwoBitsAndReportsItsCarry) {
  FakeBoard pc;
  pc.route(kAcpiIrq);
  pc.out(0x602, 1);
  pc.time.pass(seconds(599));
  EXPECT_EQ(pc.board.ports().read(0x608, 4), 599 * 3'579'545U);
  EXPECT_EQ(pc.messages.size(), 0U);
  pc.time.pass(seconds(601));
  EXPECT_EQ(pc.board.ports().read(0x608, 4), 1200 * 3'579'545UL - 0x100000000);
  EXPECT_EQ(pc.messages.size(), 1U);
  EXPECT_EQ(pc.in(0x600), 1);
  pc.out(0x600, 1);
  EXPECT_EQ(pc.in(0x600), 0);
}

}  // namespace
}  // namespace emulator
