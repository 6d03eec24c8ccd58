// The edu card, and through it the DMA gate.
#include <gtest/gtest.h>

#include <vector>

#include "tests/emulator/devices/edu_board.h"

namespace emulator {
namespace {

struct EduTest : testing::Test, EduBoard {};

TEST_F(EduTest, AnswersAsQemusDoes) {
  EXPECT_EQ(read_config(0), 0x11e81234U);
  EXPECT_EQ(load(card(0)), 0x010000edU);
  store(card(4), 0x12345678U);
  EXPECT_EQ(load(card(4)), ~0x12345678U);
  EXPECT_EQ(load<std::uint16_t>(card(0)), 0xffff);
  EXPECT_EQ(load<std::uint64_t>(card(0)), ~std::uint64_t{0});
  store(card(0x80), 0x11223344U);
  store(card(0x84), 0x55667788U);
  EXPECT_EQ(load<std::uint64_t>(card(0x80)), 0x55667788'11223344U);
}

TEST_F(EduTest, ItsBarIsSizedMovedAndEnabled) {
  write_config(0x10, ~0U);
  EXPECT_EQ(read_config(0x10), 0xfff00000U);
  write_config(0x10, 0xc0000000);
  EXPECT_EQ(load(card(0)), ~0U);
  EXPECT_EQ(load(cpu::Physical(0xc0000000)), 0x010000edU);
  write_config(4, 0);
  EXPECT_EQ(load(cpu::Physical(0xc0000000)), ~0U);
}

TEST_F(EduTest, ComputesFactorialsAndInterruptsUntilAcknowledged) {
  route(read_config(0x3c) & 0xff, 0x8030);
  store(card(0x20), 0x80U);
  store(card(8), 12U);
  EXPECT_EQ(load(card(0x20)), 0x81U);
  time.pass(Edu::kLatency);
  EXPECT_EQ(load(card(8)), 479001600U);
  EXPECT_EQ(load(card(0x24)), 1U);
  board.io_apic().end_of_interrupt(0x30);
  store(card(0x64), 1U);
  board.io_apic().end_of_interrupt(0x30);
  EXPECT_EQ(messages.size(), 2U);

  store(card(8), ~0U);
  time.pass(Edu::kLatency);
  EXPECT_EQ(load(card(8)), 0U);
}

TEST_F(EduTest, CopiesAcrossPagesAndOnlyWithinItsBuffer) {
  gate.poke(cpu::Physical(0x1800), pattern(0, 4096));
  EXPECT_TRUE(fetch(0x1800, 4096));
  EXPECT_TRUE(copy(kBuffer + 96, 0x5fff, 4000, 7));
  EXPECT_EQ(memory(0x5fff, 4000), pattern(96, 4000));
  EXPECT_EQ(load(card(0x98)), 6U);
  EXPECT_EQ(load(card(0x24)), 0x100U);
  for (const std::uint64_t start : {kBuffer - 1, kBuffer + 4089, ~std::uint64_t{0}}) {
    copy(start, 0x9000, 8, 3);
    EXPECT_EQ(get<std::uint64_t>(0x9000), 0U);
    EXPECT_EQ(load(card(0x98)), 2U);
  }
}

TEST_F(EduTest, UsesAllOfAnAddress) {
  put(0x1000, 7);
  fetch(0x1000);
  EXPECT_FALSE(deposit(0x1'0000'2000));
  EXPECT_EQ(get<int>(0x2000), 0);
}

TEST_F(EduTest, ARefusedTransferEndsWithAMasterAbort) {
  gate.poke(cpu::Physical(0x1000), pattern(0, 0x2000));
  guard(0x2000);
  EXPECT_FALSE(copy(0x1ff8, kBuffer, 16, 5));
  EXPECT_EQ(load(card(0x98)), 4U);
  EXPECT_EQ(load(card(0x24)), 0x100U);
  EXPECT_TRUE(deposit(0x5000, 16));
  EXPECT_EQ(memory(0x5000, 8), pattern(0xff8, 8));
  EXPECT_EQ(memory(0x5008, 8), Bytes(8));
  EXPECT_FALSE(deposit(0x2000));
  EXPECT_EQ(memory(0x2000, 8), pattern(0x1000, 8));
  EXPECT_EQ(refused, Requesters(2, {cpu::Requester::Kind::kDevice, pci_address}));
}

TEST_F(EduTest, ReachesNoOtherDevicesRegisters) {
  put(0x1000, 0x10);
  fetch(0x1000);
  EXPECT_FALSE(deposit(kIoApicAddress.value(), 4));
  EXPECT_EQ(load(kIoApicAddress), 0U);
  EXPECT_FALSE(deposit(card(4).value(), 4));
  EXPECT_EQ(load(card(4)), 0U);
  EXPECT_FALSE(fetch(kLocalApicAddress.value(), 4));
}

TEST_F(EduTest, AMessageIsAWriteThatPassesTheGate) {
  route(read_config(0x3c) & 0xff);
  enable_msi(0xfee03000, 0x45);
  raise();
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].vector, 0x45);
  EXPECT_EQ(messages[0].destination, 3U);

  enable_msi(0x3000, 0x1234);
  raise();
  EXPECT_EQ(get<int>(0x3000), 0x1234);
  guard(0x4000);
  enable_msi(0x4000, 0x1234);
  raise();
  EXPECT_EQ(get<int>(0x4000), 0);
  EXPECT_EQ(refused, Requesters(1, {cpu::Requester::Kind::kDevice, pci_address}));

  enable_msi(0xfee03000, 0x45);
  set_bus_mastering(false);
  raise();
  EXPECT_EQ(messages.size(), 1U);
}

TEST_F(EduTest, InspectorsHearOfTheStartAndMayRefuseEachPage) {
  std::vector<std::uint64_t> heard;
  board.dma().add_inspector({.begun = [&](DeviceId, DmaJob) { heard.push_back(time.steps); },
                             .allow =
                                 [&](const DmaAccess& access) {
                                   EXPECT_EQ(board.dma().name_of(access.device), "edu 00:04.0");
                                   heard.push_back(access.address.value());
                                   return access.address.value() < 0x2000;
                                 }});
  guard(0x2000);
  time.steps = 7;
  EXPECT_FALSE(fetch(0x1ffc));
  EXPECT_EQ(heard, (std::vector<std::uint64_t>{7, 0x1ffc, 0x2000}));
  EXPECT_TRUE(refused.empty()) << "watchers never see what an inspector has refused";
}

}  // namespace
}  // namespace emulator
