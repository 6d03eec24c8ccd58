#include <gtest/gtest.h>

#include <random>

#include "tests/emulator/devices/ide/ide_board.h"

namespace emulator {
namespace {

constexpr std::uint64_t kSector = 512;

struct Media {
  Media() { disk.contents = pattern(0, disk.size()); }

  MemoryDisk disk{512 * kSector};
  PatternDisk disc{1U << 20, true};
};

// A disk and a CD on the primary channel, and a slave CD alone on the secondary.
struct Pc : Media, IdeBoard {
  Pc() : IdeBoard({&disk, &disc, nullptr, &disc}) {}

  Sections sections() {
    Sections all = board_sections();
    all.add_component("ide", ide);
    all.add_component("disk", disk);
    return all;
  }
};

struct IdeTest : testing::Test, Pc {};

TEST(IdeAbsenceTest, AbsentDrivesAreNeverBusyAndKeepNothing) {
  MemoryDisk disk(kSector);
  IdeBoard pc({&disk});
  pc.out(0x172, 0x55);
  EXPECT_EQ(pc.in(0x172), 0xff);
  EXPECT_EQ(pc.in(0x177), 0xff);
  pc.out(IdeBoard::kDevice, 0xb0);
  pc.out(IdeBoard::kCount, 0x55);
  pc.out(IdeBoard::kCommand, 0xec);
  EXPECT_EQ(pc.in(IdeBoard::kCount), 0);
  EXPECT_EQ(pc.in(IdeBoard::kStatus), 0);
  pc.out(IdeBoard::kDevice, 0xa0);
  EXPECT_EQ(pc.wait(), IdeBoard::kReady);
  EXPECT_EQ(pc.interrupts(), 0U);
}

TEST_F(IdeTest, IsAPiix3InCompatibilityMode) {
  EXPECT_EQ(read_config(0), 0x70108086U);
  EXPECT_EQ(read_config(8) >> 8, 0x010180U);
  EXPECT_EQ(read_config(0x40), 0x80008000U);
}

TEST_F(IdeTest, ASoftResetAbandonsTheCommandAndShowsBothSignatures) {
  set_lba28(9, 9);
  run(0x20);
  out(kDevice, 0xb0);
  interrupts();
  out(kControl, 0x04);
  EXPECT_EQ(run(0xec), kBusy);
  out(kControl, 0x00);
  EXPECT_EQ(wait(), kReady);
  EXPECT_EQ(in(kError), 1);
  EXPECT_EQ(task_file(), 0x00000101U);
  out(kDevice, 0xb0);
  EXPECT_EQ(in(kDevice), 0xb0);
  EXPECT_EQ(in(kStatus), 0);
  EXPECT_EQ(task_file(), 0xeb140101U);
  EXPECT_EQ(interrupts(), 0U);
}

TEST_F(IdeTest, TheMasterReportsADiagnosticForBoth) {
  set_address(0x555555, 0x55);
  out(kDevice, 0xb0);
  EXPECT_EQ(run(0x90), kReady);
  out(kDevice, 0xb0);
  EXPECT_EQ(task_file(), 0xeb140101U);
  EXPECT_EQ(interrupts(), 1U);
}

TEST_F(IdeTest, AnInterruptWaitsWhileDisabledAndUsesItsChannelsLine) {
  out(0x376, 0x02);
  out(0x176, 0xb0);
  out(0x177, 0xa1);
  wait();
  EXPECT_EQ(in(0x376), kWantsData);
  EXPECT_TRUE(messages.empty());
  out(0x376, 0x00);
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].vector, 0x3f);
  EXPECT_EQ(in(kDmaStatus), 0x00);
  EXPECT_EQ(in(kDmaStatus + 8), 0x04);
}

TEST_F(IdeTest, DmaScattersAndGathers) {
  set_lba28(2, 0);
  out(kCommand, 0xc8);
  start_dma(true, {{0x50002, 6}, {0x10000, 0}, {0x30000, 0xfffa | kLast}});
  EXPECT_EQ(wait(), kReady);
  EXPECT_EQ(in(kDmaStatus), 0x04);
  EXPECT_EQ(interrupts(), 1U);
  EXPECT_EQ(memory(0x50002, 6), pattern(2 * kSector, 6));
  EXPECT_EQ(memory(0x10000, 0x10000), pattern(2 * kSector + 6, 0x10000));
  EXPECT_EQ(memory(0x30000, 0xfffa), pattern(2 * kSector + 0x10006, 0xfffa));

  start_dma(false, {{0x50002, 6}, {0x10000, 0}, {0x30000, 0xfffa | kLast}});
  set_lba48(0, 256);
  EXPECT_EQ(run(0x35), kReady);
  Bytes expected = pattern(2 * kSector, 256 * kSector);
  append(expected, pattern(256 * kSector, 256 * kSector));
  EXPECT_EQ(disk.contents, expected);
}

TEST_F(IdeTest, TheDmaStatusTellsALongTableFromAShortOne) {
  set_lba28(0, 2);
  start_dma(true, {{0x10000, 3 * kSector | kLast}});
  EXPECT_EQ(run(0xc8), kReady);
  EXPECT_EQ(in(kDmaStatus), 0x05);

  start_dma(true, {{0x20000, kSector | kLast}});
  EXPECT_EQ(run(0xc8), kWantsData);
  EXPECT_EQ(in(kDmaStatus), 0x00);
  EXPECT_EQ(memory(0x20000 + kSector, kSector), Bytes(kSector));
  EXPECT_FALSE(time.clock.next_deadline());
}

TEST_F(IdeTest, ATableWithNoEndStopsWithAnError) {
  for (std::uint32_t entry = kTable; entry < 0x20000; entry += sizeof(Region)) {
    put(entry, Region{0x30000, 2});
  }
  set_lba28(0, 0);
  start_dma(true, {{0x30000, 2}});
  run(0xc8);
  EXPECT_EQ(in(kDmaStatus), 0x02);
  EXPECT_FALSE(time.clock.next_deadline());
}

TEST_F(IdeTest, DmaWaitsForBusMasteringAndTheRightDirection) {
  set_lba28(0, 1);
  start_dma(false, {{0x10000, kSector | kLast}});
  EXPECT_EQ(run(0xc8), kWantsData);
  set_bus_mastering(false);
  start_dma(true, {{0x10000, kSector | kLast}});
  EXPECT_EQ(wait(), kWantsData);
  EXPECT_EQ(memory(0x10000, kSector), Bytes(kSector));
  set_bus_mastering(true);
  EXPECT_EQ(wait(), kReady);
  EXPECT_EQ(memory(0x10000, kSector), pattern(0, kSector));
}

TEST_F(IdeTest, ARefusedTransferEndsWithAnErrorAndAnInterrupt) {
  const auto expect_error = [this](std::uint8_t command) {
    set_lba28(0, 1);
    interrupts();
    EXPECT_EQ(run(command), kFailed);
    EXPECT_EQ(in(kDmaStatus), 0x06);
    EXPECT_EQ(interrupts(), 1U);
  };
  guard(0x10000);
  start_dma(true, {{0x10000, kSector | kLast}});
  expect_error(0xc8);
  EXPECT_EQ(memory(0x10000, kSector), Bytes(kSector));
  start_dma(false, {{0x10000, kSector | kLast}});
  expect_error(0xca);

  set_lba28(0, 1);
  start_dma(true, {{0x20000, kSector | kLast}});
  EXPECT_EQ(run(0xc8), kReady);
  EXPECT_EQ(memory(0x20000, kSector), pattern(0, kSector));

  guard(kTable);
  start_dma(true, {{0x20000, kSector | kLast}});
  expect_error(0xc8);
  EXPECT_EQ(refused, Requesters(3, {cpu::Requester::Kind::kDevice, pci_address}));
}

TEST_F(IdeTest, ATransferGoesOnAfterALoad) {
  set_lba28(0, 0);
  out(kCommand, 0xc8);
  start_dma(true, {{0x10000, 0xff00}, {0x1ff00, 0}, {0x2ff00, 0x100 | kLast}});
  time.pass(IdeChannel::kLatency);
  ASSERT_NE(memory(0x10000, 0x20000), pattern(0, 0x20000));
  Pc restored;
  restored.sections().load(sections().save());
  EXPECT_EQ(restored.wait(), kReady);
  EXPECT_EQ(restored.interrupts(), 1U);
  EXPECT_EQ(restored.memory(0x10000, 0x20000), pattern(0, 0x20000));

  set_lba28(5, 1);
  wait();
  run(0x20);
  read_data(100);
  restored.sections().load(sections().save());
  EXPECT_EQ(restored.read_data(412), pattern(5 * kSector + 100, 412));
}

// Plays a guest that mixes plausible commands with noise. Gives a hash of all that it saw.
std::uint64_t storm(Pc& pc, unsigned seed) {
  static constexpr std::array<std::uint8_t, 16> kCommands = {0x20, 0x29, 0xc8, 0x25, 0x30, 0xc5,
                                                             0xca, 0x40, 0xc6, 0x91, 0xef, 0xec,
                                                             0xa0, 0xa1, 0x08, 0x90};
  static constexpr std::array<std::uint8_t, 12> kPackets = {0x03, 0x12, 0x1b, 0x1e, 0x25, 0x28,
                                                            0x2b, 0x43, 0x46, 0x4a, 0x5a, 0xa8};
  static constexpr std::array<std::uint16_t, 6> kPorts = {0x1f0, 0x170,  0x3f0,
                                                          0x370, 0xd000, 0xd008};
  std::mt19937 engine(seed);
  const auto random = [&engine](std::uint64_t limit) -> std::uint32_t { return engine() % limit; };
  const auto often_zero = [&] { return random(3) == 0 ? random(1U << random(9)) : 0; };
  std::uint64_t seen = 0;
  pc.interrupts();
  for (int round = 0; round < 4'000; ++round) {
    const std::uint16_t port = kPorts[random(kPorts.size())] + random(8);
    const unsigned size = 1U << random(3);
    seen = seen * 31 + pc.interrupts() + pc.board.ports().read(port, size);
    switch (random(8)) {
      case 0:
        pc.set_lba28(random(600), often_zero() + 1);
        pc.out(IdeBoard::kDevice, 0xe0 ^ often_zero());
        pc.out(IdeBoard::kCommand, kCommands[random(kCommands.size())]);
        pc.time.pass(IdeChannel::kLatency * random(2));
        break;
      case 1: {
        Cdrom::Packet packet;
        std::ranges::generate(packet, often_zero);
        packet[0] = kPackets[random(kPackets.size())];
        pc.out(IdeBoard::kControl, 0);
        pc.out(IdeBoard::kDevice, 0xb0);
        pc.send_packet(packet, often_zero(), random(2) == 0);
        break;
      }
      case 2:
        pc.start_dma(random(2) == 0, {{random(1U << 21), random(0x10000)},
                                      {~often_zero(), random(std::uint64_t{1} << 32)}});
        break;
      case 3:
        pc.write_data(pattern(round, std::size_t{2} * random(600)));
        seen += std::hash<std::string_view>()(as_text(pc.read_data(random(1200), size)));
        break;
      case 4:
        pc.board.ports().write(port, size, engine());
        break;
      default:
        pc.time.pass(cpu::Time(random(10'000)));
    }
  }
  return seen;
}

TEST(IdeStormTest, ARestoredControllerWeathersAStormLikeTheOriginal) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Pc original;
    Pc restored;
    storm(original, seed);
    EXPECT_NE(original.disk.contents, restored.disk.contents) << "the storm reaches the disk";
    restored.sections().load(original.sections().save());
    EXPECT_EQ(storm(original, ~seed), storm(restored, ~seed)) << seed;
    EXPECT_EQ(original.sections().digest(), restored.sections().digest()) << seed;
  }
}

}  // namespace
}  // namespace emulator
