#include <gtest/gtest.h>

#include <random>

#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

TEST(BoardTest, TheOpenBusReadsAllOnes) {
  FakeBoard pc;
  EXPECT_EQ(pc.in(0x2f8), 0xff);
  EXPECT_EQ(pc.board.ports().read(0xffff, 4), 0xffffffffU);
  pc.out(0x3ff, 0x5a);
  EXPECT_EQ(pc.board.ports().read(0x3ff, 2), 0xff5aU);
}

TEST(BoardTest, OnlySleepTypeZeroPowersOff) {
  FakeBoard pc;
  EXPECT_EQ(pc.board.ports().read(0x604, 2), 1U);
  pc.board.ports().write(0x604, 2, 0x0000);
  pc.board.ports().write(0x604, 2, 0x2400);
  EXPECT_FALSE(pc.ending);
  pc.board.ports().write(0x604, 2, 0x2000);
  EXPECT_EQ(pc.ending, Outcome{Outcome::Kind::kPoweredOff});
}

TEST(BoardTest, EachResetRouteEndsTheRun) {
  using Writes = std::vector<std::pair<std::uint16_t, std::uint8_t>>;
  for (const Writes& writes :
       {Writes{{0xcf9, 0x02}, {0xcf9, 0x06}}, Writes{{0x92, 0x02}, {0x92, 0x03}},
        Writes{{0x64, 0xff}, {0x60, 0xf4}, {0x64, 0xfe}},
        Writes{{0x64, 0xd1}, {0x60, 0xdf}, {0x64, 0xd1}, {0x60, 0xde}}}) {
    FakeBoard pc;
    for (const auto& [port, value] : writes) {
      EXPECT_FALSE(pc.ending) << port;
      pc.out(port, value);
    }
    ASSERT_TRUE(pc.ending);
    EXPECT_EQ(pc.ending->kind, Outcome::Kind::kReset);
  }
}

TEST(BoardTest, PciHasTwoBridgesAndNothingElse) {
  FakeBoard pc;
  PortBus& ports = pc.board.ports();
  ports.write(0xcf8, 4, 0x80000000);
  ports.write(0xcfc, 4, 0);
  EXPECT_EQ(ports.read(0xcfc, 4), 0x12378086U);
  ports.write(0xcf8, 4, 0x80000008);
  EXPECT_EQ(ports.read(0xcfe, 2), 0x0600U);
  ports.write(0xcf8, 4, 0x80000800);
  EXPECT_EQ(ports.read(0xcfc, 4), 0x70008086U);
  for (const std::uint32_t address : {0x80000400U, 0x80001000U, 0x80010000U, 0U}) {
    ports.write(0xcf8, 4, address);
    EXPECT_EQ(ports.read(0xcf8, 4), address);
    EXPECT_EQ(ports.read(0xcfc, 4), 0xffffffffU);
  }
  EXPECT_FALSE(pc.ending) << "the address's second byte is not the reset register";
}

// Plays a guest that pokes the devices at random. Gives a hash of all that it saw.
std::uint64_t storm(FakeBoard& pc, unsigned seed) {
  static constexpr std::array<std::pair<std::uint16_t, unsigned>, 11> kPorts = {{{0x20, 2},
                                                                                 {0xa0, 2},
                                                                                 {0x4d0, 2},
                                                                                 {0x40, 4},
                                                                                 {0x60, 5},
                                                                                 {0x70, 2},
                                                                                 {0x3c0, 32},
                                                                                 {0x3f8, 8},
                                                                                 {0x600, 12},
                                                                                 {0xcf8, 8},
                                                                                 {0, 0x10000}}};
  std::mt19937 random(seed);
  std::uint64_t seen = 0;
  pc.messages.clear();
  for (int round = 0; round < 20'000; ++round) {
    const auto& [first, count] = kPorts[random() % kPorts.size()];
    const auto port = static_cast<std::uint16_t>(first + random() % count);
    const unsigned size = 1U << random() % 3;
    const auto value =
        static_cast<std::uint32_t>(random() % 2 == 0 ? random() : random() & 0xffffff0f);
    std::array<std::byte, 64> data = {};
    seen *= 31;
    switch (random() % 8) {
      case 0:
        pc.time.pass(cpu::Time(random() % 300'000));
        break;
      case 1:
        pc.write_io_apic(random() % 0x48, value);
        seen += pc.read_io_apic(random() % 0x48) + pc.board.pic().acknowledge();
        break;
      case 2:
        pc.gate.read({}, kIoApicAddress + value % 0x48, std::span(data).first(size * size));
        pc.gate.write({}, kIoApicAddress + value % 0x1000, data);
        break;
      case 3:
      case 4:
        seen += pc.board.ports().read(port, size);
        break;
      default:
        pc.board.ports().write(port, size, value);
    }
    if (pc.board.serial().ready()) {
      pc.board.serial().receive("x");
    }
    if (pc.board.keyboard().ready()) {
      pc.board.keyboard().type("X");
    }
    seen += pc.messages.size();
  }
  return seen;
}

Sections sections_of(FakeBoard& pc) {
  Sections sections;
  pc.board.add_sections(sections);
  sections.add_component("clock", pc.time.clock);
  sections.add("steps", Sections::Role::kMachine,
               [&pc](cpu::StateVisitor& visitor) { visitor.field("steps", pc.time.steps); });
  return sections;
}

TEST(BoardTest, ARestoredBoardWeathersAStormLikeTheOriginal) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    FakeBoard original;
    FakeBoard restored;
    storm(original, seed);
    EXPECT_NE(sections_of(original).digest(), sections_of(restored).digest());
    sections_of(restored).load(sections_of(original).save());
    EXPECT_EQ(storm(original, ~seed), storm(restored, ~seed)) << seed;
    EXPECT_EQ(sections_of(original).digest(), sections_of(restored).digest()) << seed;
  }
}

}  // namespace
}  // namespace emulator
