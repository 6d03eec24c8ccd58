#include <gtest/gtest.h>

#include <vector>

#include "tests/emulator/devices/ide/ide_board.h"

namespace emulator {
namespace {

constexpr std::uint64_t kSector = 2048;
using Reply = std::vector<std::uint8_t>;

struct Disc {
  PatternDisk disc{0x12345 * kSector, true};
};

struct AtapiTest : testing::Test, Disc, IdeBoard {
  AtapiTest() : IdeBoard({&disc}) {}

  // By PIO. Notes the size of each block in `blocks`.
  Bytes transfer(const Cdrom::Packet& packet, std::uint16_t byte_limit = 0xfffe) {
    send_packet(packet, byte_limit);
    blocks.clear();
    Bytes data;
    while (wait() == kWantsData) {
      EXPECT_EQ(in(kCount), 2);
      blocks.push_back(task_file() >> 16);
      append(data, read_data(blocks.back()));
    }
    EXPECT_EQ(in(kCount), 3);
    return data;
  }
  Reply ask(const Cdrom::Packet& packet) {
    const Bytes data = transfer(packet);
    return {as_text(data).begin(), as_text(data).end()};
  }
  // The sense key and additional code that the command ends with.
  unsigned outcome(const Cdrom::Packet& packet) {
    transfer(packet);
    const unsigned key = in(kError) >> 4;
    EXPECT_EQ(in(kStatus), key == 0 ? kReady : kFailed);
    const Reply sense = ask({0x03, 0, 0, 0, 18});
    EXPECT_EQ(sense.at(2), key);
    return key << 8 | sense.at(12);
  }

  std::vector<std::size_t> blocks;
};

TEST_F(AtapiTest, AnswersOnlyItsOwnIdentifyCommand) {
  set_address(0, 0);
  EXPECT_EQ(run(0xec), kFailed);
  EXPECT_EQ(task_file(), 0xeb140101U);
  ASSERT_EQ(run(0xa1), kWantsData);
  EXPECT_EQ(read_identity()[0], 0x85c0);
  EXPECT_EQ(in(kStatus), kReady);
}

TEST_F(AtapiTest, ADeviceResetAbandonsTheCommand) {
  send_packet({0x28, 0, 0, 0, 0, 0, 0, 0, 9}, kSector);
  EXPECT_EQ(in(kStatus), kBusy);
  EXPECT_EQ(run(0x08), 0);
  EXPECT_EQ(task_file(), 0xeb140101U);
  EXPECT_EQ(interrupts(), 0U);
}

TEST_F(AtapiTest, KeepsEachBlockWithinTheByteLimit) {
  EXPECT_EQ(transfer({0x28, 0, 0, 1, 0x23, 0x43, 0, 0, 2}, 1501),
            pattern(0x12343 * kSector, 2 * kSector));
  EXPECT_EQ(blocks, (std::vector<std::size_t>{1500, 1500, 1096}));
  EXPECT_EQ(interrupts(), 4U);
  EXPECT_EQ(transfer({0xa8, 0, 0, 0, 0, 16, 0, 0, 0, 40}, 0), pattern(16 * kSector, 40 * kSector));
}

TEST_F(AtapiTest, ReadsByDmaWithOneInterrupt) {
  send_packet({0x28, 0, 0, 0, 0, 7, 0, 0, 33}, 0, true);
  start_dma(true, {{0x10000, 0}, {0x20000, kSector | kLast}});
  EXPECT_EQ(wait(), kReady);
  EXPECT_EQ(in(kDmaStatus), 0x04);
  EXPECT_EQ(interrupts(), 1U);
  EXPECT_EQ(memory(0x10000, 33 * kSector), pattern(7 * kSector, 33 * kSector));
}

TEST_F(AtapiTest, ARefusedTransferEndsTheCommand) {
  guard(0x10000);
  send_packet({0x28, 0, 0, 0, 0, 7, 0, 0, 33}, 0, true);
  start_dma(true, {{0x10000, 0}, {0x20000, kSector | kLast}});
  EXPECT_EQ(wait(), kFailed);
  EXPECT_EQ(in(kCount), 3);
  EXPECT_EQ(in(kDmaStatus), 0x06);
  EXPECT_EQ(interrupts(), 1U);
  EXPECT_EQ(refused, Requesters(1, {cpu::Requester::Kind::kDevice, pci_address}));
  EXPECT_EQ(ask({0x12, 0, 0, 0, 96}).size(), 36U);
}

TEST_F(AtapiTest, DescribesItselfAndTheDisc) {
  EXPECT_EQ(ask({0x12, 0, 0, 0, 5}), (Reply{0x05, 0x80, 0, 0x32, 31}));
  EXPECT_EQ(ask({0x12, 0, 0, 0, 96}).size(), 36U);
  EXPECT_EQ(ask({0x25}), (Reply{0, 1, 0x23, 0x44, 0, 0, 8, 0}));
  EXPECT_EQ(ask({0x43, 0, 0, 0, 0, 0, 0, 0, 99}),
            (Reply{0, 18, 1, 1, 0, 0x14, 1, 0, 0, 0, 0, 0, 0, 0x14, 0xaa, 0, 0, 1, 0x23, 0x45}));
  EXPECT_EQ(ask({0x43, 2, 0, 0, 0, 0, 0xaa, 0, 99}),
            (Reply{0, 10, 1, 1, 0, 0x14, 0xaa, 0, 0, 16, 36, 15}));
  EXPECT_EQ(ask({0x43, 0, 0, 0, 0, 0, 0, 0, 99, 0x40}),
            (Reply{0, 10, 1, 1, 0, 0x14, 1, 0, 0, 0, 0, 0}));
  EXPECT_EQ(ask({0x5a, 0, 0x2a, 0, 0, 0, 0, 0, 15}),
            (Reply{0, 26, 0, 0, 0, 0, 0, 0, 0x2a, 18, 0, 0, 0, 0, 0x29}));
  EXPECT_EQ(ask({0x5a, 0, 0x3f, 0, 0, 0, 0, 1, 0}).size(), 36U);
  EXPECT_EQ(ask({0x46, 2, 0, 0, 0, 0, 0, 0, 99}),
            (Reply{0, 0, 0, 12, 0, 0, 0, 8, 0, 0, 3, 4, 0, 8, 1, 0}));
  EXPECT_EQ(ask({0x46, 0, 0, 0, 0, 0, 0, 1, 0}).size(), 44U);
}

TEST_F(AtapiTest, ExplainsEachFailure) {
  disc.bad_byte = 5 * kSector;
  EXPECT_EQ(outcome({0x00}), 0U);
  EXPECT_EQ(outcome({0x2a}), 0x520U);
  EXPECT_EQ(outcome({0x28, 0, 0, 1, 0x23, 0x44, 0, 0, 2}), 0x521U);
  EXPECT_EQ(outcome({0xa8, 0, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff}), 0x521U);
  EXPECT_EQ(outcome({0x5a, 0, 0x0e}), 0x524U);
  EXPECT_EQ(outcome({0x43, 0, 0, 0, 0, 0, 2}), 0x524U);
  EXPECT_EQ(outcome({0x28, 0, 0, 0, 0, 5, 0, 0, 1}), 0x311U);
  EXPECT_EQ(ask({0x03, 0, 0, 0, 18}).at(2), 0) << "sense is given once";
}

TEST_F(AtapiTest, TheTrayOpensUnlessLockedAndReportsEachChange) {
  const Cdrom::Packet eject = {0x1b, 0, 0, 0, 2};
  const Cdrom::Packet poll = {0x4a, 1, 0, 0, 0x10, 0, 0, 0, 8};
  EXPECT_EQ(outcome({0x1e, 0, 0, 0, 1}), 0U);
  EXPECT_EQ(outcome(eject), 0x553U);
  EXPECT_EQ(ask(poll), (Reply{0, 6, 4, 0x10, 0, 2, 0, 0}));

  EXPECT_EQ(outcome({0x1e}), 0U);
  EXPECT_EQ(outcome(eject), 0U);
  EXPECT_EQ(outcome({0x25}), 0x23aU);
  EXPECT_EQ(ask(poll), (Reply{0, 6, 4, 0x10, 3, 1, 0, 0}));

  ask({0x1b, 0, 0, 0, 3});
  EXPECT_EQ(ask(poll), (Reply{0, 6, 4, 0x10, 2, 2, 0, 0}));
  EXPECT_EQ(ask(poll).at(4), 0);
  EXPECT_EQ(outcome({0x00}), 0x628U);
  EXPECT_EQ(outcome({0x00}), 0U);
}

}  // namespace
}  // namespace emulator
