#include "emulator/devices/virtio/block.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "tests/emulator/devices/storage_board.h"

namespace emulator {
namespace {

constexpr std::uint64_t kSector = 512;
constexpr unsigned kSlot = 3;

enum Port : std::uint16_t {
  kDeviceFeatures = 0xd000,
  kDriverFeatures = 0xd004,
  kQueueFrame = 0xd008,
  kQueueSize = 0xd00c,
  kQueueSelect = 0xd00e,
  kQueueNotify = 0xd010,
  kDeviceStatus = 0xd012,
  kInterruptCauses = 0xd013,
  kCapacity = 0xd014,
};

constexpr std::uint64_t kDescriptors = 0x1000;
constexpr std::uint64_t kAvailable = 0x2000;
constexpr std::uint64_t kUsed = 0x3000;
constexpr std::uint64_t kTable = 0x4000;
constexpr std::uint64_t kHeader = 0x6000;
constexpr std::uint64_t kStatus = 0x7000;
constexpr std::uint64_t kData = 0x10000;

enum Flag : std::uint8_t { kNext = 1, kWritable = 2, kIndirect = 4 };
enum Type : std::uint8_t { kRead = 0, kWrite = 1, kFlush = 4, kGetSerial = 8 };
enum Answer : std::uint8_t { kOk, kIoError, kUnsupported, kNoAnswer = 0xee };

struct Descriptor {
  std::uint64_t address;
  std::uint32_t size;
  std::uint16_t flags = 0;
  std::uint16_t next = 0;
};
using Descriptors = std::vector<Descriptor>;

// Puts the header and the status round the data, and links them all.
Descriptors chain_round(Descriptors data) {
  data.insert(data.begin(), {kHeader, 16});
  for (std::size_t index = 0; index < data.size(); ++index) {
    data[index].flags |= kNext;
    data[index].next = index + 1;
  }
  data.push_back({kStatus, 1, kWritable});
  return data;
}

// The fake board with a virtio disk, and a small driver for it.
struct VirtioBoard : StorageBoard {
  explicit VirtioBoard(Disk& medium)
      : StorageBoard(kSlot * 8), block(board.pci(), kSlot, time.clock, medium) {
    board.pci().configure();
    write_config(0x10, kDeviceFeatures);
    set_bus_mastering(true);
    route(read_config(0x3c) & 0xff);
    initialise();
  }

  void initialise(std::uint32_t features = ~0U) {
    out(kDeviceStatus, 0);
    gate.poke(cpu::Physical(kAvailable), Bytes(2 * cpu::kPageSize));
    board.ports().write(kDriverFeatures, 4, features);
    board.ports().write(kQueueFrame, 4, kDescriptors / cpu::kPageSize);
    out(kDeviceStatus, 7);
  }
  void put_table(std::uint64_t address, const Descriptors& table) {
    gate.poke(cpu::Physical(address), std::as_bytes(std::span(table)));
  }
  void offer(std::uint16_t head = 0) {
    const auto index = get<std::uint16_t>(kAvailable + 2);
    put(kAvailable + 4 + std::uint64_t{2} * (index % 256), head);
    put<std::uint16_t>(kAvailable + 2, index + 1);
    board.ports().write(kQueueNotify, 2, 0);
  }
  void submit(std::uint32_t type, std::uint64_t sector, const Descriptors& chain) {
    put(kHeader, std::array<std::uint64_t, 2>{type, sector});
    put(kStatus, kNoAnswer);
    put_table(kDescriptors, chain);
    offer();
  }
  Answer wait() {
    time.pass(cpu::Time(10'000'000));
    return get<Answer>(kStatus);
  }
  Answer request(std::uint32_t type, std::uint64_t sector, const Descriptors& data = {}) {
    submit(type, sector, chain_round(data));
    return wait();
  }
  unsigned used_count() { return get<std::uint16_t>(kUsed + 2); }

  VirtioBlock block;
};

struct Medium {
  Medium() { disk.contents = pattern(0, disk.size()); }
  MemoryDisk disk{512 * kSector};
};

struct Pc : Medium, VirtioBoard {
  Pc() : VirtioBoard(disk) {}

  Sections sections() {
    Sections all = board_sections();
    all.add_component("virtio", block);
    all.add_component("disk", disk);
    return all;
  }
};

struct VirtioBlockTest : testing::Test, Pc {};

TEST_F(VirtioBlockTest, DescribesItself) {
  EXPECT_EQ(read_config(0), 0x10011af4U);
  EXPECT_EQ(read_config(0x2c), 0x00021af4U);
  EXPECT_EQ(board.ports().read(kDeviceFeatures, 4), 0x10000206U);
  EXPECT_EQ(board.ports().read(kCapacity, 4), 512U);
  EXPECT_EQ(in(kCapacity + 1), 2);
  EXPECT_EQ(board.ports().read(kQueueSize, 2), 256U);
  board.ports().write(kQueueSelect, 2, 1);
  EXPECT_EQ(board.ports().read(kQueueSize, 2), 0U);
  EXPECT_EQ(request(kGetSerial, 0, {{kData, 20, kWritable}}), kOk);
  EXPECT_EQ(as_text(memory(kData, 12)), "SVA-VIRTIO-3");
}

TEST_F(VirtioBlockTest, ReadsLaterAndInterruptsUntilAcknowledged) {
  submit(kRead, 3,
         chain_round({{0x8001, 7, kWritable}, {0, 0, kWritable}, {kData, 0x1fff9, kWritable}}));
  EXPECT_EQ(used_count(), 0U);
  EXPECT_EQ(wait(), kOk);
  EXPECT_EQ(memory(0x8001, 7), pattern(3 * kSector, 7));
  EXPECT_EQ(memory(kData, 0x1fff9), pattern(3 * kSector + 7, 0x1fff9));
  EXPECT_EQ(used_count(), 1U);
  EXPECT_EQ(get<std::uint32_t>(kUsed + 8), 0x20001U);

  EXPECT_EQ(request(kFlush, 0), kOk);
  EXPECT_EQ(messages.size(), 1U);
  EXPECT_EQ(in(kInterruptCauses), 1);
  EXPECT_EQ(in(kInterruptCauses), 0);
  EXPECT_EQ(request(kFlush, 0), kOk);
  EXPECT_EQ(messages.size(), 2U);

  in(kInterruptCauses);
  put<std::uint16_t>(kAvailable, 1);
  EXPECT_EQ(request(kFlush, 0), kOk);
  EXPECT_EQ(messages.size(), 2U) << "the driver asked for none";
}

TEST_F(VirtioBlockTest, WritesThroughAnIndirectTableHoweverItIsSplit) {
  gate.poke(cpu::Physical(kHeader + 16), pattern(77, 2 * kSector));
  put_table(kTable,
            {{kHeader, 5, kNext, 2}, {kStatus, 1, kWritable}, {kHeader + 5, 1035, kNext, 1}});
  submit(kWrite, 510, {{kTable, 48, kIndirect}});
  EXPECT_EQ(wait(), kOk);
  Bytes expected = pattern(0, 510 * kSector);
  append(expected, pattern(77, 2 * kSector));
  EXPECT_EQ(disk.contents, expected);
}

TEST_F(VirtioBlockTest, FlushesWhenAskedOrWhenTheDriverCannotAsk) {
  request(kWrite, 0, {{kData, kSector}});
  EXPECT_EQ(disk.flushes, 0);
  request(kFlush, 0);
  EXPECT_EQ(disk.flushes, 1);
  initialise(0);
  request(kWrite, 0, {{kData, kSector}});
  EXPECT_EQ(disk.flushes, 2);
}

TEST_F(VirtioBlockTest, AnswersBadRequestsWithAnError) {
  EXPECT_EQ(request(kWrite, 511, {{kData, 2 * kSector}}), kIoError);
  EXPECT_EQ(request(kWrite, std::uint64_t{1} << 55, {{kData, kSector}}), kIoError);
  EXPECT_EQ(request(kWrite, 0, {{kData, 100}}), kIoError);
  EXPECT_EQ(disk.contents, pattern(0, disk.size()));
  EXPECT_EQ(request(99, 0, {{kData, kSector, kWritable}}), kUnsupported);
  disk.failing = true;
  EXPECT_EQ(request(kRead, 0, {{kData, kSector, kWritable}}), kIoError);
  EXPECT_EQ(request(kWrite, 0, {{kData, kSector}}), kIoError);
  EXPECT_EQ(request(kFlush, 0), kIoError);
  EXPECT_EQ(memory(kData, kSector), Bytes(kSector));
}

TEST(VirtioHugeDiskTest, ReadsFarSectorsButNotGigabytesAtOnce) {
  PatternDisk disk(std::uint64_t{1} << 50);
  VirtioBoard pc(disk);
  EXPECT_EQ(pc.request(kRead, 0, Descriptors(200, {kData, 0xfffffe00, kWritable})), kIoError);
  EXPECT_EQ(pc.request(kRead, std::uint64_t{1} << 40, {{kData, kSector, kWritable}}), kOk);
  EXPECT_EQ(pc.memory(kData, kSector), pattern(kSector << 40, kSector));
}

TEST_F(VirtioBlockTest, AMalformedChainStopsTheDeviceUntilItIsReset) {
  const Descriptor header = {kHeader, 16, kNext, 1};
  const Descriptor status = {kStatus, 1, kWritable};
  put_table(kTable, {header, status, {kTable + 32, 16, kIndirect}, {kHeader, 16, kNext, 0}});
  const std::vector<std::pair<const char*, Descriptors>> cases = {
      {"a loop", {header, {kData, 0, kNext, 0}}},
      {"a link beyond the table", {{kHeader, 16, kNext, 256}}},
      {"readable after writable", {{kStatus, 1, kWritable | kNext, 1}, {kHeader, 16}}},
      {"a buffer that wraps", {header, {~std::uint64_t{0}, 2, kWritable}}},
      {"no status", {{kHeader, 16}}},
      {"a short header", {{kHeader, 15, kNext, 1}, status}},
      {"an empty table", {{kTable, 0, kIndirect}}},
      {"a short table", {{kTable, 16, kIndirect}}},
      {"a ragged table", {{kTable, 33, kIndirect}}},
      {"a table with a successor", {{kTable, 32, kIndirect | kNext, 1}, status}},
      {"a table within a table", {{kTable + 32, 16, kIndirect}}},
      {"a loop in a huge table", {{kTable + 48, 0xfffffff0, kIndirect}}},
      {"a table outside memory", {{std::uint64_t{1} << 60, 32, kIndirect}}},
  };
  for (const auto& [name, chain] : cases) {
    submit(kFlush, 0, chain);
    EXPECT_EQ(wait(), kNoAnswer) << name;
    EXPECT_EQ(in(kDeviceStatus), 0x47) << name;
    EXPECT_EQ(in(kInterruptCauses), 2) << name;
    EXPECT_EQ(request(kFlush, 0), kNoAnswer) << name;
    initialise();
    EXPECT_EQ(request(kFlush, 0), kOk) << name;
    in(kInterruptCauses);
  }
}

TEST_F(VirtioBlockTest, TheRingsWrapButMayNotOverflow) {
  put_table(kDescriptors, chain_round({}));
  put<std::uint32_t>(kHeader, kFlush);
  for (int batch = 0; batch < 257; ++batch) {
    for (int count = 0; count < 256; ++count) {
      offer();
    }
    wait();
  }
  EXPECT_EQ(disk.flushes, 257 * 256);
  EXPECT_EQ(used_count(), 256U);
  EXPECT_FALSE(time.clock.next_deadline());

  put<std::uint16_t>(kAvailable + 2, 512);
  EXPECT_EQ(request(kFlush, 0), kNoAnswer);
  EXPECT_EQ(in(kDeviceStatus), 0x47);
}

TEST_F(VirtioBlockTest, RequestsWaitForBusMastering) {
  set_bus_mastering(false);
  EXPECT_EQ(request(kFlush, 0), kNoAnswer);
  set_bus_mastering(true);
  EXPECT_EQ(wait(), kOk);
}

TEST_F(VirtioBlockTest, ARefusedTransferIsAnIoError) {
  guard(kData);
  EXPECT_EQ(request(kRead, 0, {{kData, kSector, kWritable}}), kIoError);
  EXPECT_EQ(memory(kData, kSector), Bytes(kSector));
  EXPECT_EQ(request(kWrite, 0, {{kData, kSector}}), kIoError);
  EXPECT_EQ(disk.contents, pattern(0, disk.size()));
  EXPECT_EQ(refused, Requesters(2, {cpu::Requester::Kind::kDevice, pci_address}));
}

TEST_F(VirtioBlockTest, AWaitingRequestIsServedAfterALoad) {
  request(kFlush, 0);
  submit(kRead, 9, chain_round({{kData, kSector, kWritable}}));
  Pc restored;
  restored.sections().load(sections().save());
  EXPECT_EQ(restored.wait(), kOk);
  EXPECT_EQ(restored.used_count(), 2U);
  EXPECT_EQ(restored.memory(kData, kSector), pattern(9 * kSector, kSector));
}

// Plays a guest that damages its requests and pokes the ports. Gives a hash of all that it saw.
std::uint64_t storm(Pc& pc, unsigned seed) {
  std::mt19937 engine(seed);
  const auto random = [&engine](std::uint64_t limit) -> std::uint32_t { return engine() % limit; };
  std::uint64_t seen = 0;
  for (int round = 0; round < 4'000; ++round) {
    const std::uint16_t port = kDeviceFeatures + random(1U << random(8));
    const unsigned size = 1U << random(3);
    seen = seen * 31 + pc.used_count() + pc.board.ports().read(port, size);
    switch (random(8)) {
      case 0:
        pc.initialise(engine());
        break;
      case 1:
        pc.board.ports().write(port, size, random(std::uint64_t{1} << random(33)));
        break;
      case 2:
        pc.put<std::uint8_t>(kDescriptors * (1 + random(2)) + random(48), random(1U << random(9)));
        break;
      case 3:
      case 4: {
        const Descriptor data = {random(1U << 20), 512 * random(9),
                                 random(2) == 0 ? kWritable : kNext};
        pc.submit(random(2) << random(4), random(520), chain_round({data}));
        break;
      }
      default:
        pc.time.pass(cpu::Time(random(10'000)));
    }
  }
  return seen;
}

TEST(VirtioStormTest, ARestoredDeviceWeathersAStormLikeTheOriginal) {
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
