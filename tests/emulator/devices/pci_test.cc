#include <gtest/gtest.h>

#include "tests/emulator/devices/fake_board.h"

namespace emulator {
namespace {

constexpr std::uint8_t kCommand = 0x04;
constexpr std::uint8_t kBar = 0x10;

// A card in slot 2, whose ports read as their offsets.
struct PciTest : testing::Test {
  PciTest() {
    card.add_io_bar(
        0, 16, [](unsigned offset, unsigned) { return offset; },
        [this](unsigned, unsigned, std::uint32_t value) { written = value; });
    card.add_interrupt_pin();
    card.add_bus_master("card");
    pc.board.pci().attach(2, 0, card);
  }

  // Gives what the register then holds.
  std::uint32_t configure(unsigned slot, std::uint8_t offset, std::uint32_t value) {
    ports.write(0xcf8, 4, 0x80000000 | slot << 11 | offset);
    ports.write(0xcfc, 4, value);
    return ports.read(0xcfc, 4);
  }

  FakeBoard pc;
  PortBus& ports = pc.board.ports();
  PciFunction card{{0x1234, 0x5678, 0}};
  std::uint32_t written = 0;
};

TEST_F(PciTest, ABarIsSizedMovedAndEnabled) {
  EXPECT_EQ(configure(2, kBar, ~0U), 0xfffffff1U);
  configure(2, kBar, 0x1000);
  EXPECT_EQ(pc.in(0x1003), 0xff);
  configure(2, kCommand, 1);
  EXPECT_EQ(pc.in(0x1003), 3);
  EXPECT_EQ(pc.in(0x1010), 0xff);
  ports.write(0x1004, 4, 0x11223344);
  EXPECT_EQ(written, 0x11223344U);

  configure(2, kBar, 0x3f0);
  pc.out(0x3ff, 0x5a);
  EXPECT_EQ(pc.in(0x1003), 0xff);
  EXPECT_EQ(pc.in(0x3f1), 1);
  EXPECT_EQ(pc.in(0x3ff), 0x5a) << "the serial port keeps its own";
}

TEST_F(PciTest, EitherTheAddressOrThePortSelectsAWord) {
  ports.write(0xcf8, 4, 0x80001002);
  EXPECT_EQ(ports.read(0xcfc, 2), 0x5678U);
  EXPECT_EQ(ports.read(0xcfe, 2), 0x5678U);
}

TEST_F(PciTest, AnInterruptFollowsItsRoute) {
  pc.route(5, 0x35);
  pc.route(10, 0x3a);
  card.set_interrupt(true);
  EXPECT_TRUE(pc.messages.empty());
  configure(1, 0x60, 0x80800580);
  configure(1, 0x60, 0x80800a80);
  ASSERT_EQ(pc.messages.size(), 2U);
  EXPECT_EQ(pc.messages[0].vector, 0x35);
  EXPECT_EQ(pc.messages[1].vector, 0x3a);

  configure(2, kCommand, 0x400);
  card.set_interrupt(false);
  card.set_interrupt(true);
  EXPECT_EQ(pc.messages.size(), 2U);
  configure(2, kCommand, 0);
  EXPECT_EQ(pc.messages.size(), 3U);
}

TEST_F(PciTest, DmaNeedsBusMasteringAndNamesTheDevice) {
  const cpu::Physical address(0x1000);
  std::vector<cpu::Requester> seen;
  pc.gate.watch(pc.gate.add_watcher(
                    {.written = [&](const MemoryAccess& access) { seen.push_back(access.who); }}),
                address, 1, Watch::kWrites);
  EXPECT_FALSE(card.dma_write({}, BusAddress(address.value()), text_bytes("x")));
  configure(2, kCommand, 4);
  EXPECT_TRUE(card.dma_write({}, BusAddress(address.value()), text_bytes("y")));
  EXPECT_EQ(pc.gate.peek<char>(address), 'y');
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_EQ(seen[0].kind, cpu::Requester::Kind::kDevice);
  EXPECT_EQ(seen[0].index, 2U * 8);
}

TEST_F(PciTest, WithoutFirmwareTheBusConfiguresItself) {
  pc.board.pci().configure();
  pc.route(10);
  card.set_interrupt(true);
  EXPECT_EQ(pc.messages.size(), 1U);
  EXPECT_EQ(card.read(0x3c), 10);
  EXPECT_EQ(pc.in(kFirstPciPort + 7), 7);
}

}  // namespace
}  // namespace emulator
