#include <gtest/gtest.h>

#include "tests/emulator/devices/ide/ide_board.h"

namespace emulator {
namespace {

constexpr std::uint64_t kSector = 512;
constexpr std::uint64_t kManySectors = 0x1234'5678'9abc;

struct HugeDisk {
  PatternDisk disk{kManySectors * kSector};
};

struct AtaReadTest : testing::Test, HugeDisk, IdeBoard {
  AtaReadTest() : IdeBoard({&disk}) {}
};

TEST_F(AtaReadTest, IdentifiesItself) {
  out(kCommand, 0xec);
  EXPECT_EQ(in(kStatus), kBusy);
  ASSERT_EQ(wait(), kWantsData);
  const auto words = read_identity();
  EXPECT_EQ(in(kStatus), kReady);
  EXPECT_EQ(interrupts(), 1U);
  EXPECT_EQ(words[1], 16383);
  EXPECT_EQ(words[27], 'S' << 8 | 'V');
  EXPECT_EQ(read_at<std::uint32_t>(bytes_of(words), 120), 0x0fffffffU);
  EXPECT_EQ(words[83], 0x7400);
  EXPECT_EQ(read_at<std::uint64_t>(bytes_of(words), 200), kManySectors);
}

TEST_F(AtaReadTest, InterruptsBeforeEachSectorAndNotAfterTheLast) {
  set_lba28(0xabcdef1, 2);
  out(kCommand, 0x20);
  for (const std::uint64_t sector : {0xabcdef1, 0xabcdef2}) {
    ASSERT_EQ(wait(), kWantsData);
    EXPECT_EQ(interrupts(), 1U);
    EXPECT_EQ(read_data(kSector, sector % 2 == 0 ? 2 : 4), pattern(sector * kSector, kSector));
  }
  EXPECT_EQ(wait(), kReady);
  EXPECT_EQ(interrupts(), 0U);
}

TEST_F(AtaReadTest, ReadsBlocksOfTheChosenSizeByLba48) {
  out(kCount, 3);
  EXPECT_EQ(run(0xc6), kFailed);
  out(kCount, 4);
  EXPECT_EQ(run(0xc6), kReady);
  set_lba48(kManySectors - 5, 5);
  ASSERT_EQ(run(0x29), kWantsData);
  EXPECT_EQ(read_data(4 * kSector), pattern((kManySectors - 5) * kSector, 4 * kSector));
  ASSERT_EQ(wait(), kWantsData);
  EXPECT_EQ(read_data(kSector), pattern((kManySectors - 1) * kSector, kSector));
  EXPECT_EQ(in(kStatus), kReady);

  out(kCount, 0);
  EXPECT_EQ(run(0xc6), kReady);
  EXPECT_EQ(run(0xc4), kFailed);
}

TEST_F(AtaReadTest, FollowsTheGeometryItIsGiven) {
  const auto read_chs = [this](unsigned cylinder, unsigned head, unsigned sector) {
    set_address(cylinder << 8 | sector, 1);
    out(kDevice, 0xa0 | head);
    return run(0x20) == kWantsData ? read_data(kSector) : Bytes();
  };
  EXPECT_EQ(read_chs(300, 5, 7), pattern(((300 * 16 + 5) * 63 + 6) * kSector, kSector));
  out(kCount, 17);
  out(kDevice, 0xa3);
  EXPECT_EQ(run(0x91), kReady);
  EXPECT_EQ(read_chs(2, 3, 17), pattern(((2 * 4 + 3) * 17 + 16) * kSector, kSector));
  EXPECT_EQ(read_chs(2, 3, 0), Bytes());
  EXPECT_EQ(read_chs(2, 3, 18), Bytes());
  EXPECT_EQ(read_chs(2, 4, 1), Bytes());
  out(kCount, 0);
  EXPECT_EQ(run(0x91), kFailed);
}

TEST_F(AtaReadTest, RefusesSectorsBeyondTheEndAndUnknownCommands) {
  set_lba48(kManySectors - 0xffff, 0);
  EXPECT_EQ(run(0x25), kFailed);
  EXPECT_EQ(in(kError), 0x10);
  for (const std::uint8_t command : {0x00, 0x08, 0xa0, 0xa1, 0xb0}) {
    EXPECT_EQ(run(command), kFailed) << +command;
    EXPECT_EQ(in(kError), 0x04);
  }
  EXPECT_EQ(interrupts(), 6U);
}

TEST_F(AtaReadTest, NamesTheBadSector) {
  disk.bad_byte = 0x11'2233'4455 * kSector + 9;
  set_lba48(0x11'2233'4400, 0x55);
  EXPECT_EQ(run(0x42), kReady);
  set_lba48(0x11'2233'4400, 0x100);
  EXPECT_EQ(run(0x42), kFailed);
  EXPECT_EQ(in(kError), 0x40);
  EXPECT_EQ(task_file() >> 8, 0x334455U);
  out(kControl, 0x80);
  EXPECT_EQ(task_file() >> 8, 0x001122U);
}

TEST_F(AtaReadTest, TakesOnlyTheTransferModesThatItOffers) {
  out(kFeatures, 0x03);
  for (const auto& [mode, status] : {std::pair{0x0c, kReady}, {0x21, kReady}, {0x42, kFailed}}) {
    out(kCount, mode);
    EXPECT_EQ(run(0xef), status) << mode;
  }
  run(0xec);
  EXPECT_EQ(read_identity()[63], 0x0207);
}

TEST_F(AtaReadTest, RemembersThatItIsStandingBy) {
  for (const auto& [command, mode] : {std::pair{0xe0, 0x00}, {0xe1, 0xff}}) {
    EXPECT_EQ(run(command), kReady);
    EXPECT_EQ(run(0xe5), kReady);
    EXPECT_EQ(in(kCount), mode);
  }
}

TEST(AtaWriteTest, InterruptsAfterEachBlock) {
  for (const auto& [command, block] : {std::pair{0x30, kSector}, {0xc5, 16 * kSector}}) {
    MemoryDisk disk(64 * kSector);
    IdeBoard pc({&disk});
    pc.set_lba28(3, 2 * block / kSector);
    EXPECT_EQ(pc.run(command), IdeBoard::kWantsData);
    EXPECT_EQ(pc.interrupts(), 0U);
    pc.write_data(pattern(0, block));
    EXPECT_EQ(pc.wait(), IdeBoard::kWantsData);
    pc.write_data(pattern(block, block));
    EXPECT_EQ(pc.wait(), IdeBoard::kReady);
    EXPECT_EQ(pc.interrupts(), 2U);

    Bytes expected(3 * kSector);
    append(expected, pattern(0, 2 * block));
    expected.resize(disk.size());
    EXPECT_EQ(disk.contents, expected);
  }
}

TEST(AtaWriteTest, FlushesWhenAskedOrWhenTheCacheIsOff) {
  MemoryDisk disk(kSector);
  IdeBoard pc({&disk});
  const auto write = [&pc] {
    pc.set_lba28(0, 1);
    pc.run(0x30);
    pc.write_data(pattern(0, kSector));
    return pc.wait();
  };
  EXPECT_EQ(write(), IdeBoard::kReady);
  EXPECT_EQ(disk.flushes, 0);
  EXPECT_EQ(pc.run(0xea), IdeBoard::kReady);
  EXPECT_EQ(disk.flushes, 1);
  pc.out(IdeBoard::kFeatures, 0x82);
  pc.run(0xef);
  EXPECT_EQ(write(), IdeBoard::kReady);
  EXPECT_EQ(disk.flushes, 2);

  disk.failing = true;
  EXPECT_EQ(write(), IdeBoard::kFailed);
  EXPECT_EQ(pc.run(0xe7), IdeBoard::kFailed);
}

}  // namespace
}  // namespace emulator
