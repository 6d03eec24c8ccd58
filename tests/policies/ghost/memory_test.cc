// Ghost pages under a kernel that reads, writes, remaps, swaps and forks them.
#include <asm/unistd_64.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "policies/ghost/regions.h"
#include "tests/policies/ghost/machine.h"

namespace policies::ghost::test {
namespace {

using sva::kPageSize;

constexpr sva::Virtual kNext = kHeap + kPageSize;
constexpr sva::Physical kChildRoot{0x20'0000};

// The program has put a secret on its heap, and is in the kernel.
struct GhostMemory : testing::Test {
  GhostMemory() {
    machine.store(kHeap, kSecret);
    machine.interrupt();
  }

  std::optional<Word> resume_and_load(sva::Virtual address = kHeap) {
    machine.resume();
    return machine.load(address);
  }

  Machine machine;
  sva::Physical frame = machine.map(kHeap);
};

TEST_F(GhostMemory, IsNeitherReadNorWrittenByAnyAlias) {
  EXPECT_EQ(machine.peek(frame), 0);
  EXPECT_EQ(machine.get_user(kHeap), 0);
  machine.poke(frame, 1);
  machine.put_user(kHeap, 1);
  EXPECT_EQ(machine.take_violations(), (Names{"read", "read", "write", "write"}));
  EXPECT_EQ(resume_and_load(), kSecret);
}

TEST(AuditedGhostMemory, IsReadAndWritten) {
  Machine machine(/*denies=*/false);
  const sva::Physical frame = machine.map(kHeap);
  machine.store(kHeap, kSecret);
  machine.interrupt();
  EXPECT_EQ(machine.peek(frame), kSecret);
  machine.poke(frame, 1);
  machine.resume();
  EXPECT_EQ(machine.load(kHeap), 1);
  EXPECT_EQ(machine.take_violations(), (Names{"read", "write"}));
}

TEST_F(GhostMemory, IsNotReadForBeingWriteProtected) {
  machine.tables[kRoot][kHeap].is_writable = false;
  EXPECT_EQ(machine.peek(frame), 0);
  EXPECT_EQ(machine.take_violations(), Names{"read"});
}

TEST_F(GhostMemory, IsNotRunByAnyoneElseNorWalkedAsATable) {
  sva::PageUse fetch = {.page = kCode, .frame = frame, .is_fetch = true};
  EXPECT_FALSE(machine.listener->on_page_use(fetch).allows());
  machine.tables[kRoot].erase(kHeap);
  EXPECT_FALSE(machine.listener->allows({.road = sva::Road::kPageWalk, .bytes = {frame, 8}}));
  EXPECT_EQ(machine.take_violations(), (Names{"read", "read"}));
}

TEST_F(GhostMemory, KeepsItsFrameWhenItsAddressIsRemapped) {
  const sva::Physical other = machine.map(kHeap);
  EXPECT_EQ(resume_and_load(), kSecret);
  EXPECT_TRUE(machine.store(kHeap, kSecret + 1));
  EXPECT_EQ(machine.take_violations(), (Names{"mapping", "mapping"}));
  machine.interrupt();
  EXPECT_EQ(machine.peek(other), 0);
}

TEST_F(GhostMemory, HasNoSecondAddress) {
  machine.map(kNext, frame);
  EXPECT_EQ(resume_and_load(kNext), std::nullopt);
  EXPECT_EQ(machine.take_violations(), Names{"mapping"});
}

TEST_F(GhostMemory, StartsAsZerosAndStaysSoUntilWritten) {
  const sva::Physical next = machine.map(kNext);
  EXPECT_EQ(resume_and_load(kNext), 0);
  machine.interrupt();
  machine.poke(next + 8, 1);
  EXPECT_EQ(resume_and_load(kNext), std::nullopt);
  EXPECT_EQ(machine.take_violations(), Names{"mapping"});
}

TEST_F(GhostMemory, IsNotPutInADevice) {
  machine.map(kNext, sva::Physical(0xfe00'0000));
  machine.resume();
  EXPECT_FALSE(machine.store(kNext, kSecret));
  EXPECT_EQ(machine.take_violations(), Names{"mapping"});
}

TEST_F(GhostMemory, IsGoneOnceGivenBack) {
  machine.resume();
  machine.call(__NR_munmap, {kHeap.value(), kPageSize});
  EXPECT_EQ(machine.peek(frame), 0);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostMemory, IsGoneWhenTheKernelEndsTheProcess) {
  machine.listener->on_space_end(kRoot);
  EXPECT_FALSE(machine.holds_in_the_open(kSecret));
  EXPECT_FALSE(machine.listener->is_ghost(frame));
}

TEST_F(GhostMemory, GoesToSwapSealedAndComesBack) {
  const PageCopy first = machine.swap_out(kHeap);
  EXPECT_FALSE(machine.holds_in_the_open(kSecret));
  machine.swap_in(kHeap, first);
  EXPECT_EQ(resume_and_load(), kSecret);
  machine.interrupt();
  EXPECT_EQ(machine.swap_out(kHeap), first);
  EXPECT_EQ(machine.take_violations(), Names{});
}

void expect_stopped_for_good(Machine& machine, const PageCopy& right) {
  machine.resume();
  EXPECT_EQ(machine.load(kHeap), std::nullopt);
  EXPECT_EQ(machine.take_violations(), Names{"seal"});
  machine.interrupt();
  machine.swap_in(kHeap, right);
  machine.resume();
  EXPECT_EQ(machine.now.rip, sva::Virtual());
  EXPECT_NE(machine.load(kHeap), kSecret);
}

TEST_F(GhostMemory, DoesNotComeBackChanged) {
  const PageCopy right = machine.swap_out(kHeap);
  PageCopy changed = right;
  changed.back() ^= std::byte{1};
  machine.swap_in(kHeap, changed);
  expect_stopped_for_good(machine, right);
}

TEST_F(GhostMemory, DoesNotComeBackAsAnotherPage) {
  machine.map(kNext);
  machine.resume();
  machine.store(kNext, kSecret);
  machine.interrupt();
  const PageCopy right = machine.swap_out(kHeap);
  machine.swap_in(kHeap, machine.swap_out(kNext));
  expect_stopped_for_good(machine, right);
}

TEST_F(GhostMemory, DoesNotComeBackStale) {
  const PageCopy stale = machine.swap_out(kHeap);
  machine.swap_in(kHeap, stale);
  machine.resume();
  machine.store(kHeap + 8, 1);
  machine.interrupt();
  const PageCopy right = machine.swap_out(kHeap);
  machine.swap_in(kHeap, stale);
  expect_stopped_for_good(machine, right);
}

TEST_F(GhostMemory, LeavesTheArgumentsReadableButNotWritable) {
  const sva::Physical stack = machine.frame_of(kStack);
  machine.peek(stack + 0x400);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.peek(stack + 0x3f8);
  machine.poke(stack + 0x400, 1);
  EXPECT_EQ(machine.take_violations(), (Names{"read", "write"}));
}

// Both end up in the kernel, with these registers, and every page shared and write-protected.
sva::ThreadRegisters fork(Machine& machine) {
  machine.call(__NR_fork);
  const sva::ThreadRegisters shown = machine.now;
  for (auto& [page, mapping] : machine.tables[kRoot]) mapping.is_writable = false;
  machine.tables[kChildRoot] = machine.tables[kRoot];
  machine.listener->on_spawn(sva::ThreadName{2}, kChildRoot);
  return shown;
}

void switch_to(Machine& machine, bool child) {
  machine.space = child ? kChildRoot : kRoot;
  machine.running = sva::ThreadName{child ? 2U : 1U};
}

TEST_F(GhostMemory, OfAChildDoesNotFollowItsParents) {
  machine.resume();
  const sva::ThreadRegisters shown = fork(machine);
  machine.tables[kRoot][kHeap].is_writable = true;
  machine.finish_call(2);
  machine.store(kHeap, 1);
  machine.interrupt();
  switch_to(machine, /*child=*/true);
  machine.now = shown;
  machine.finish_call(0);
  EXPECT_EQ(machine.load(kHeap), std::nullopt);
  EXPECT_EQ(machine.take_violations(), Names{"seal"});
}

TEST(GhostMemoryProperty, AnHonestKernelIsNeverBlamedAndNeverSeesASecret) {
  constexpr std::size_t kPages = 3;
  for (unsigned seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Machine machine;
    std::array<std::array<Word, kPages>, 2> values = {};
    for (std::size_t index = 0; index < kPages; ++index) {
      machine.map(kHeap + (index * kPageSize));
      machine.store(kHeap + (index * kPageSize), kSecret);
    }
    const sva::ThreadRegisters shown = fork(machine);
    for (const bool child : {false, true}) {
      switch_to(machine, child);
      machine.now = shown;
      machine.finish_call(child ? 0 : 2);
      machine.interrupt();
    }
    for (int round = 0; round < 200; ++round) {
      const bool child = random() % 2 == 0;
      const std::size_t index = random() % kPages;
      const sva::Virtual page = kHeap + (index * kPageSize);
      Word& value = values.at(child ? 1 : 0).at(index);
      switch_to(machine, child);
      const sva::Physical frame = machine.frame_of(page);
      switch (random() % 4) {
        case 0: {  // swap or migration, for all who share the frame
          std::vector<std::map<sva::Virtual, sva::UserMapping>*> sharers;
          for (auto& [root, table] : machine.tables) {
            if (table.at(page).frame == frame && table.erase(page) != 0) sharers.push_back(&table);
          }
          const sva::Physical other = machine.new_frame();
          machine.fill(other, machine.copy_of(frame));
          for (auto* table : sharers) (*table)[page] = {.frame = other};
          break;
        }
        case 1:  // a write, with its copy
          if (!machine.tables[machine.space][page].is_writable) {
            machine.listener->on_page_fault(page);
            machine.swap_in(page, machine.copy_of(frame));
          }
          machine.resume();
          machine.store(page + 8, value = random());
          machine.interrupt();
          break;
        case 2:
          machine.save_and_restore();
          [[fallthrough]];
        default:
          machine.resume();
          ASSERT_EQ(machine.load(page), kSecret);
          ASSERT_EQ(machine.load(page + 8), value);
          machine.interrupt();
      }
      ASSERT_EQ(machine.take_violations(), Names{});
    }
    EXPECT_FALSE(machine.holds_in_the_open(kSecret));
  }
}

TEST(RegionsProperty, AgreeWithATableOfPages) {
  constexpr Word kPages = 24;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Regions regions;
  std::array<std::optional<Regions::Traits>, kPages> table = {};
  for (int round = 0; round < 2000; ++round) {
    const Word first = random() % kPages;
    const Word count = random() % (kPages - first + 1);
    const sva::VirtualRange range = {sva::Virtual(first * kPageSize), count * kPageSize};
    const auto pages = std::span(table).subspan(first, count);
    Word covered = 0;
    for (const Regions::Region& part : regions.within(range)) covered += part.range.size;
    ASSERT_EQ(covered / kPageSize,
              std::ranges::count_if(pages, [](auto traits) { return traits.has_value(); }));
    if (const Regions::Traits traits = random() % 3; traits == 0) {
      regions.erase(range);
      std::ranges::fill(pages, std::nullopt);
    } else {
      regions.set(range, traits);
      std::ranges::fill(pages, traits);
    }
    for (Word page = 0; page < kPages; ++page) {
      ASSERT_EQ(regions.at(sva::Virtual(page * kPageSize)), table.at(page));
    }
  }
}

}  // namespace
}  // namespace policies::ghost::test
