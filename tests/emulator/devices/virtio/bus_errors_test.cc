// Each virtio device at the DMA gate, driven through the registers of virtio 1.0.
#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "emulator/devices/virtio/block.h"
#include "emulator/devices/virtio/entropy.h"
#include "emulator/devices/virtio/net.h"
#include "tests/emulator/devices/storage_board.h"

namespace emulator {
namespace {

constexpr unsigned kSlot = 3;
constexpr std::uint16_t kPorts = 0xd000;
constexpr std::uint64_t kDescriptors = 0x1000;
constexpr std::uint64_t kAvailable = 0x2000;
constexpr std::uint64_t kUsed = 0x3000;
constexpr std::uint64_t kTable = 0x4000;
constexpr std::uint64_t kHeader = 0x5000;
constexpr std::uint64_t kStatus = 0x6000;
constexpr std::uint64_t kData = 0x7000;
enum Flag : std::uint8_t { kNext = 1, kWritable = 2, kIndirect = 4 };

struct Descriptor {
  std::uint64_t address;
  std::uint32_t size;
  std::uint16_t flags = 0;
  std::uint16_t next = 0;
};

struct Pc : StorageBoard {
  Pc() : StorageBoard(kSlot * 8, true) {}

  std::uint32_t read(unsigned offset, unsigned size) {
    return board.ports().read(kPorts + offset, size);
  }
  void write(unsigned offset, unsigned size, std::uint32_t value) {
    board.ports().write(kPorts + offset, size, value);
  }

  void start(unsigned queue) {
    write_config(0x14, kPorts);
    set_bus_mastering(true);
    write(8, 4, 1);
    write(12, 4, 3);
    write(22, 2, queue);
    write(24, 2, 8);
    write(32, 4, kDescriptors);
    write(40, 4, kAvailable);
    write(48, 4, kUsed);
    write(28, 2, 1);
    write(20, 1, 0xf);
  }
  void offer(const std::vector<Descriptor>& chain) {
    gate.poke(cpu::Physical(kTable), std::as_bytes(std::span(chain)));
    put(kDescriptors, Descriptor{kTable, static_cast<std::uint32_t>(16 * chain.size()), kIndirect});
    put<std::uint16_t>(kAvailable + 2, get<std::uint16_t>(kAvailable + 2) + 1);
    write(60, 2, read(22, 2));
  }
  // The size that the device reports, if it gives the request back and interrupts.
  std::optional<std::uint32_t> request(const std::vector<Descriptor>& chain) {
    const auto before = get<std::uint16_t>(kUsed + 2);
    offer(chain);
    time.pass(cpu::Time(1'000'000));
    if (get<std::uint16_t>(kUsed + 2) == before || read(56, 1) != 1) {
      return std::nullopt;
    }
    return get<std::uint32_t>(kUsed + 8 + (std::uint64_t{8} * (before % 8)));
  }
  bool only_the_card_was_refused() const {
    return !refused.empty() &&
           refused == Requesters(refused.size(), {cpu::Requester::Kind::kDevice, pci_address});
  }
};

struct DiskPc : Pc {
  DiskPc() {
    disk.contents = pattern(0, disk.size());
    start(0);
  }
  static std::vector<Descriptor> reading() {
    return {{kHeader, 16, kNext, 1}, {kData, 512, kWritable | kNext, 2}, {kStatus, 1, kWritable}};
  }

  MemoryDisk disk{4096};
  VirtioBlock block{board.pci(), kSlot, time.clock, disk};
};

TEST(VirtioAtTheGate, OffersVersion1AndBusAddressesBehindAnIommu) {
  DiskPc pc;
  std::map<unsigned, std::uint32_t> offsets;
  for (std::uint8_t at = pc.read_config(0x34); at != 0; at = pc.read_config(at) >> 8) {
    offsets[pc.read_config(at) >> 24] = pc.read_config(at + 8);
  }
  EXPECT_EQ(offsets, (std::map<unsigned, std::uint32_t>{{1, 0}, {2, 60}, {3, 56}, {4, 64}}));
  pc.write(0, 4, 1);
  EXPECT_EQ(pc.read(4, 4), 3U);
  EXPECT_EQ(pc.read(64, 4), 8U);
  for (int round = 0; round < 20; ++round) {
    EXPECT_EQ(pc.request(DiskPc::reading()), 513U);
  }
  EXPECT_EQ(pc.memory(kData, 512), pattern(0, 512));
}

TEST(VirtioAtTheGate, ARefusalInTheRingsAsksForAReset) {
  for (const std::uint64_t page : {kDescriptors, kAvailable, kUsed, kTable, kStatus}) {
    DiskPc pc;
    pc.guard(page);
    EXPECT_EQ(pc.request(DiskPc::reading()), std::nullopt) << page;
    EXPECT_EQ(pc.read(20, 1), 0x4fU) << page;
    EXPECT_EQ(pc.read(56, 1), 2U) << page;
    EXPECT_TRUE(pc.only_the_card_was_refused()) << page;
    EXPECT_FALSE(pc.time.clock.next_deadline()) << page;
  }
}

TEST(VirtioAtTheGate, ARefusedHeaderIsAnIoError) {
  DiskPc pc;
  pc.guard(kHeader);
  EXPECT_TRUE(pc.request(DiskPc::reading()));
  EXPECT_EQ(pc.get<char>(kStatus), 1);
  EXPECT_EQ(pc.memory(kData, 512), Bytes(512));
}

TEST(VirtioAtTheGate, EachRequestGoesWithItsOwnNotification) {
  DiskPc pc;
  std::map<DmaJob, cpu::Steps> starts;
  std::vector<cpu::Steps> blamed;
  pc.board.dma().add_inspector({.begun = [&](DeviceId, DmaJob job) { starts[job] = pc.time.steps; },
                                .allow =
                                    [&](const DmaAccess& access) {
                                      if (access.address.value() == kData) {
                                        blamed.push_back(starts.at(access.job));
                                      }
                                      return true;
                                    }});
  for (const cpu::Steps step : {10, 20, 30}) {
    pc.time.steps = step;
    pc.offer(DiskPc::reading());
  }
  pc.time.pass(cpu::Time(1'000'000));
  EXPECT_EQ(blamed, (std::vector<cpu::Steps>{10, 20, 30}));
}

TEST(VirtioAtTheGate, ARefusedFrameIsNotSent) {
  Pc pc;
  std::vector<Bytes> sent;
  const VirtioNet card(pc.board.pci(), kSlot, pc.time.clock,
                       [&](ByteView frame) { sent.emplace_back(frame.begin(), frame.end()); });
  pc.start(1);
  pc.gate.poke(cpu::Physical(kData), pattern(0, 72));
  EXPECT_EQ(pc.request({{kData, 72}}), 0U);
  pc.guard(kData);
  EXPECT_EQ(pc.request({{kHeader, 12, kNext, 1}, {kData, 60}}), 0U);
  EXPECT_EQ(sent, std::vector<Bytes>{pattern(12, 60)});
  EXPECT_TRUE(pc.only_the_card_was_refused());
}

TEST(VirtioAtTheGate, ARefusedFrameIsNotReceived) {
  Pc pc;
  VirtioNet card(pc.board.pci(), kSlot, pc.time.clock, [](ByteView) {});
  pc.start(0);
  card.receive(pattern(0, 60));
  card.receive(pattern(1, 60));
  const std::vector<Descriptor> buffers = {{kHeader, 12, kWritable | kNext, 1},
                                           {kData, 99, kWritable}};
  EXPECT_EQ(pc.request(buffers), 72U);
  EXPECT_EQ(pc.get<std::uint16_t>(kHeader + 10), 1);
  pc.guard(kData);
  EXPECT_EQ(pc.request(buffers), 0U);
  EXPECT_EQ(pc.memory(kData, 60), pattern(0, 60));
  EXPECT_TRUE(pc.only_the_card_was_refused());
}

TEST(VirtioAtTheGate, RefusedEntropyCountsForNothing) {
  Pc pc;
  RandomStream random(Seed::from_number(1));
  const VirtioEntropy card(pc.board.pci(), kSlot, pc.time.clock, random);
  pc.start(0);
  pc.guard(kData);
  EXPECT_EQ(pc.request({{kHeader, 16, kWritable}}), 16U);
  EXPECT_EQ(pc.request({{kData, 16, kWritable}}), 0U);
  EXPECT_EQ(pc.memory(kData, 16), Bytes(16));
  EXPECT_TRUE(pc.only_the_card_was_refused());
}

}  // namespace
}  // namespace emulator
