#include "emulator/memory/gate.h"

#include <gtest/gtest.h>

#include "emulator/bytes.h"
#include "tests/emulator/fake_caches.h"

namespace emulator {
namespace {

using cpu::Access;
using cpu::Physical;

constexpr std::uint64_t kGiB = std::uint64_t{1} << 30;
constexpr Physical kFrame{0x5000};
constexpr cpu::Requester kDevice{cpu::Requester::Kind::kDevice, 7};

struct GateTest : testing::Test {
  std::uint32_t read(Physical address) {
    std::uint32_t value = 0x55555555;
    gate.read(kDevice, address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  void write(Physical address, std::uint32_t value) {
    gate.write(kDevice, address, bytes_of(value));
  }
  WatcherId watch_frame(Watch what, Watcher watcher) {
    const WatcherId id = gate.add_watcher(std::move(watcher));
    gate.watch(id, kFrame, 1, what);
    return id;
  }

  FakeCaches caches;
  Ram ram{4 * kGiB};
  MemoryGate gate{ram, caches};
};

TEST_F(GateTest, RamLiesOnBothSidesOfTheHole) {
  write(Physical(3 * kGiB - 2), 0x11223344);
  write(Physical(4 * kGiB), 0x55667788);
  EXPECT_EQ(read(Physical(3 * kGiB - 2)), 0xffff3344);
  EXPECT_EQ(read(Physical(4 * kGiB - 2)), 0x7788ffffU);
  EXPECT_EQ(read(Physical(5 * kGiB - 2)), 0xffff0000);
  EXPECT_EQ(gate.direct(Physical(3 * kGiB), Access::kFetch), nullptr);
  EXPECT_EQ(*gate.direct(Physical(4 * kGiB), Access::kFetch), std::byte{0x88});
}

TEST_F(GateTest, RomIsReadAndRunButNeverWritten) {
  const Bytes rom(cpu::kPageSize, std::byte{0x12});
  const Physical first(4 * kGiB - rom.size());
  gate.map_rom(first, rom);
  write(first, 0);
  EXPECT_EQ(read(first - 2), 0x1212ffffU);
  EXPECT_EQ(read(first + (rom.size() - 2)), 0x00001212U);
  EXPECT_EQ(gate.direct(first, Access::kFetch), rom.data());
  EXPECT_EQ(gate.direct(first, Access::kWrite), nullptr);
}

TEST_F(GateTest, IntrospectionIsBoundedAndUnseen) {
  watch_frame(Watch::kReadsAndWrites, {.allow = [](const MemoryAccess&) {
                ADD_FAILURE();
                return false;
              }});
  ASSERT_TRUE(gate.poke(kFrame - 2, bytes_of(0x01020304)));
  EXPECT_EQ(caches.changed, (FakeCaches::Ranges{{0x4ffe, 2}, {0x5000, 2}}));
  EXPECT_EQ(gate.peek<int>(kFrame - 2), 0x01020304);
  EXPECT_FALSE(gate.peek<int>(Physical(3 * kGiB - 2)));
  EXPECT_FALSE(gate.peek<int>(Physical(~std::uint64_t{0})));
  EXPECT_FALSE(gate.poke(Physical(5 * kGiB - 2), bytes_of(0)));
  EXPECT_TRUE(gate.view(kFrame, ~std::uint64_t{0}).empty());
  EXPECT_EQ(gate.view(Physical(4 * kGiB), kGiB).size(), kGiB);
}

TEST_F(GateTest, APassCoversOneProcessorsStructuresUntilAWatchChanges) {
  const Watcher refusing = {.allow = [](const MemoryAccess&) { return false; }};
  const auto lands = [&](cpu::Requester::Kind kind, unsigned cpu, std::uint64_t offset) {
    return gate.write({kind, cpu}, kFrame + offset, bytes_of(1));
  };
  using enum cpu::Requester::Kind;
  watch_frame(Watch::kWrites, refusing);
  gate.pass(1, kFrame + 8);
  EXPECT_TRUE(lands(kCpuStructure, 1, 16));
  EXPECT_FALSE(lands(kCpuStructure, 1, 8));
  EXPECT_FALSE(lands(kCpuStructure, 0, 16));
  EXPECT_FALSE(lands(kInstruction, 1, 16));

  watch_frame(Watch::kWrites, refusing);
  EXPECT_FALSE(lands(kCpuStructure, 1, 16));
  gate.pass(1, kFrame + 8);
  EXPECT_FALSE(lands(kCpuStructure, 1, 16));
}

TEST_F(GateTest, AWatchWithholdsAndRevokesOnlyItsOwnKindOfGrant) {
  const WatcherId first = watch_frame(Watch::kWrites, {});
  EXPECT_EQ(caches.revoked, (FakeCaches::Ranges{{0x5000, 0x1000}}));
  EXPECT_EQ(gate.direct(kFrame, Access::kWrite), nullptr);
  EXPECT_NE(gate.direct(kFrame, Access::kRead), nullptr);
  EXPECT_NE(gate.direct(kFrame + 0x1000, Access::kWrite), nullptr);

  const WatcherId second = watch_frame(Watch::kReadsAndWrites, {});
  gate.watch(first, kFrame, 1, Watch::kNothing);
  EXPECT_EQ(caches.revoked.size(), 2U);
  EXPECT_EQ(gate.direct(kFrame, Access::kWrite), nullptr);
  EXPECT_EQ(gate.direct(kFrame, Access::kRead), nullptr);
  EXPECT_NE(gate.direct(kFrame, Access::kFetch), nullptr);
  gate.unwatch_all(second);
  EXPECT_NE(gate.direct(kFrame, Access::kWrite), nullptr);
}

TEST_F(GateTest, EveryWatcherIsAskedAndOneRefusalIsEnough) {
  write(kFrame, 0xaabbccdd);
  watch_frame(Watch::kReadsAndWrites, {.allow = [](const MemoryAccess&) { return false; }});
  std::vector<std::uint32_t> seen;
  watch_frame(Watch::kReadsAndWrites,
              {.allow =
                   [&](const MemoryAccess& access) {
                     EXPECT_EQ(access.who.index, 7U);
                     EXPECT_EQ(access.address, kFrame);
                     seen.push_back(read_at<std::uint32_t>(access.bytes, 0).value());
                     return true;
                   },
               .written = [](const MemoryAccess&) { ADD_FAILURE(); }});
  write(kFrame, 1);
  EXPECT_EQ(read(kFrame), 0U);
  EXPECT_EQ(gate.peek<std::uint32_t>(kFrame), 0xaabbccdd);
  EXPECT_EQ(seen, (std::vector<std::uint32_t>{1, 0xaabbccdd}));
}

TEST_F(GateTest, AWatcherHearsOfAWriteOnceItHasLanded) {
  std::optional<std::uint32_t> in_memory;
  watch_frame(Watch::kWrites, {.written = [&](const MemoryAccess& access) {
                in_memory = gate.peek<std::uint32_t>(access.address);
                watch_frame(Watch::kWrites, {});
              }});
  write(kFrame + 8, 42);
  EXPECT_EQ(in_memory, 42U);
}

TEST_F(GateTest, AWatchMayReachBeyondRam) {
  gate.watch(gate.add_watcher({}), Physical(5 * kGiB - 1), ~std::uint64_t{0}, Watch::kReads);
  EXPECT_EQ(caches.revoked, (FakeCaches::Ranges{{5 * kGiB - 0x1000, 0x1000}}));
}

TEST_F(GateTest, WritesAndWriteGrantsMakeFramesDirty) {
  write(Physical(4 * kGiB + 5), 1);
  gate.direct(kFrame, Access::kWrite);
  gate.direct(kFrame + 0x1000, Access::kRead);
  Ram::Epoch mark = 0;
  const std::vector changed = {ram.frame_index(kFrame), ram.frame_index(Physical(4 * kGiB))};
  EXPECT_EQ(ram.take_changes(mark), changed);
  EXPECT_EQ(caches.revoked, (FakeCaches::Ranges{{0, 5 * kGiB}}));
  EXPECT_TRUE(ram.take_changes(mark).empty());
  Ram::Epoch another = 0;
  EXPECT_EQ(ram.take_changes(another), changed);
}

}  // namespace
}  // namespace emulator
