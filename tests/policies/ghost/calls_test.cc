// What a protected program's system calls open to the kernel, and which results they refuse.
#include <asm/unistd_64.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>

#include <cerrno>
#include <random>

#include "tests/policies/ghost/machine.h"

namespace policies::ghost::test {
namespace {

using sva::kPageSize;
using testing::HasSubstr;

constexpr Word kBuffer = (kHeap + 16).value();
constexpr Word kPrivate = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr Word kFree = 0x2000'0000;

constexpr Word error(int number) {
  return static_cast<Word>(-number);
}

// The first words of the heap hold the secret.
struct GhostCalls : testing::Test {
  GhostCalls() {
    for (Word offset = 0; offset < 64; offset += 8) machine.store(kHeap + offset, kSecret);
  }

  Machine machine;
  sva::Physical frame = machine.map(kHeap);
};

TEST_F(GhostCalls, WriteOpensItsBytesForReadingUntilItReturns) {
  machine.call(__NR_write, {1, kBuffer, 16});
  EXPECT_EQ(machine.get_user(kHeap + 16), kSecret);
  EXPECT_EQ(machine.peek(frame + 24), kSecret);
  EXPECT_EQ(machine.take_violations(), Names{});
  EXPECT_EQ(machine.get_user(kHeap + 32), 0);
  EXPECT_THAT(machine.last_detail, HasSubstr("system call write"));
  machine.put_user(kHeap + 16, 1);
  machine.finish_call(16);
  machine.interrupt();
  EXPECT_EQ(machine.get_user(kHeap + 16), 0);
  EXPECT_EQ(machine.take_violations(), (Names{"read", "write", "read"}));
}

TEST_F(GhostCalls, ReadOpensItsBytesForWritingAndShowsZeros) {
  machine.call(__NR_read, {0, kBuffer, 12});
  EXPECT_EQ(machine.get_user(kHeap + 16), 0);
  machine.put_user(kHeap + 16, 1);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.put_user(kHeap + 24, 1);
  EXPECT_EQ(machine.take_violations(), Names{"write"});
  machine.finish_call(8);
  EXPECT_EQ(machine.load(kHeap + 16), 1);
  EXPECT_EQ(machine.load(kHeap + 24), kSecret);
}

TEST_F(GhostCalls, ADeviceGetsEachPieceOfAPageThatWasOnceSwapped) {
  const sva::Virtual pieces = kHeap + 0x100;
  for (const Word index : {0, 1}) {
    machine.store(pieces + (index * 16), kHeap.value() + (index * 16));
    machine.store(pieces + (index * 16) + 8, 8);
  }
  machine.call(__NR_pwritev, {1, pieces.value(), 2});
  const PageCopy page = machine.swap_out(kHeap);
  machine.listener->on_page_fault(kHeap);
  machine.swap_in(kHeap, page);
  machine.listener->on_pinning({kHeap, kPageSize});
  machine.listener->on_device_start();
  for (const Word offset : {0, 16, 0}) {
    EXPECT_TRUE(machine.listener->allows(
        {.road = sva::Road::kDevice, .bytes = {machine.frame_of(kHeap + offset), 8}}));
    EXPECT_TRUE(machine.listener->is_ghost(machine.frame_of(kHeap)));
  }
}

TEST_F(GhostCalls, AStringEndsAtItsNul) {
  machine.store(kHeap + 16, 0x5555'5555'5500'612f);  // "/a"
  machine.call(__NR_access, {kBuffer, 0});
  EXPECT_EQ(machine.get_user(kHeap + 16), 0x612f);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostCalls, AnUnknownCallOpensNothingAndIsLoggedByName) {
  machine.call(__NR_bpf, {0, kBuffer, 16});
  EXPECT_THAT(machine.last_detail, HasSubstr("system call bpf"));
  EXPECT_EQ(machine.get_user(kHeap + 16), 0);
  EXPECT_EQ(machine.take_violations(), (Names{"unknown-call", "read"}));
}

TEST_F(GhostCalls, ACallThatWouldOutliveItselfNeverReachesTheKernel) {
  machine.call(__NR_io_uring_setup, {8, kBuffer});
  EXPECT_EQ(machine.now.general[sva::kRax], __NR_getpid);
  EXPECT_EQ(machine.finish_call(77), error(ENOSYS));
}

TEST_F(GhostCalls, NoBufferOutlastsItsCall) {
  for (const Word later : {Word{__NR_getppid}, Word{__NR_write}, Word{__NR_getppid}}) {
    machine.call(__NR_write, {1, kBuffer, 16});
    machine.finish_call(16);
    machine.call(later, {1, kBuffer + 32, 8});
    EXPECT_EQ(machine.get_user(kHeap + 16), 0);
    EXPECT_EQ(machine.take_violations(), Names{"read"});
    machine.finish_call(1);
  }
}

TEST_F(GhostCalls, TheExitWordCanOnlyBeCleared) {
  machine.call(__NR_set_tid_address, {kBuffer});
  machine.put_user(kHeap + 16, 1, 4);
  EXPECT_EQ(machine.get_user(kHeap + 16), 0);
  EXPECT_EQ(machine.take_violations(), (Names{"write", "read"}));
  machine.put_user(kHeap + 16, 0, 4);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostCalls, MmapMayNotReturnWhatTheProgramHas) {
  for (const Word result :
       {kHeap.value(), kHeap.value() - kPageSize, kStack.page().value() - 0x10'0000, kFree + 1,
        Word{0xffff'8000'0000'0000}}) {
    machine.call(__NR_mmap, {0, 2 * kPageSize, PROT_WRITE, kPrivate});
    EXPECT_EQ(machine.finish_call(result), error(ENOMEM)) << std::hex << result;
    EXPECT_EQ(machine.take_violations(), Names{"iago"});
  }
  machine.call(__NR_mmap, {kFree, kPageSize, PROT_WRITE, kPrivate | MAP_FIXED});
  EXPECT_EQ(machine.finish_call(kFree + kPageSize), error(ENOMEM));
  machine.call(__NR_mmap, {0, kPageSize, PROT_WRITE, kPrivate});
  EXPECT_EQ(machine.finish_call(kFree), kFree);
  EXPECT_EQ(machine.take_violations(), Names{"iago"});
}

TEST_F(GhostCalls, BrkMayNotGrowOverWhatTheProgramHas) {
  const Word start = kHeap.value() - (2 * kPageSize);
  machine.call(__NR_brk, {0});
  EXPECT_EQ(machine.finish_call(start), start);
  machine.call(__NR_brk, {start + kPageSize});
  EXPECT_EQ(machine.finish_call(start + kPageSize), start + kPageSize);
  machine.call(__NR_brk, {kBuffer});
  EXPECT_EQ(machine.finish_call(kBuffer), start + kPageSize);
  EXPECT_EQ(machine.take_violations(), Names{"iago"});
}

TEST_F(GhostCalls, ARefusedRemapLeavesThePagesWhereTheyWere) {
  machine.call(__NR_mremap, {kHeap.value(), kPageSize, 2 * kPageSize, MREMAP_MAYMOVE});
  EXPECT_EQ(machine.finish_call(kHeap.value() + (4 * kPageSize)), error(ENOMEM));
  EXPECT_EQ(machine.load(kHeap), kSecret);
  EXPECT_EQ(machine.take_violations(), Names{"iago"});
}

TEST(GhostAudit, PagesThatAreRemappedToNoAddressAreLost) {
  for (const Word result : {kFree + 1, -(2 * kPageSize)}) {
    Machine machine(/*denies=*/false);
    const sva::Physical frame = machine.map(kHeap);
    machine.store(kHeap, kSecret);
    machine.call(__NR_mremap, {kHeap.value(), 4 * kPageSize, 4 * kPageSize, MREMAP_MAYMOVE});
    EXPECT_EQ(machine.finish_call(result), result);
    EXPECT_EQ(machine.take_violations(), Names{"iago"});
    machine.interrupt();
    EXPECT_EQ(machine.peek(frame), 0);
  }
}

TEST_F(GhostCalls, LengthsMayNotPassTheirBuffers) {
  machine.call(__NR_read, {0, kBuffer, 8});
  EXPECT_EQ(machine.finish_call(9), error(EIO));
  machine.call(__NR_read, {0, kBuffer, 0});
  EXPECT_EQ(machine.finish_call(1), error(EIO));

  const sva::Virtual message = kHeap + 0x100;
  machine.store(message + 32, kBuffer);
  machine.store(message + 40, 16);
  machine.call(__NR_recvmsg, {0, message.value(), 0});
  machine.put_user(message + 40, 17);
  machine.finish_call(0);
  EXPECT_EQ(machine.load(message + 40), 16);
  EXPECT_EQ(machine.take_violations(), (Names{"iago", "iago", "iago"}));
}

TEST_F(GhostCalls, ACallCannotSucceedWithoutReadingItsArguments) {
  machine.swap_out(kHeap);
  machine.call(__NR_readv, {0, kBuffer, 1});
  EXPECT_EQ(machine.finish_call(1 << 20), error(EIO));
  EXPECT_EQ(machine.take_violations(), Names{"iago"});
}

TEST_F(GhostCalls, ARemapCannotFailOnceItsMemoryIsAnothers) {
  machine.call(__NR_clone, {CLONE_VM, kStack.value()});
  const sva::ThreadRegisters other = machine.now;
  machine.listener->on_spawn(sva::ThreadName{2}, kRoot);
  machine.finish_call(2);
  machine.call(__NR_mremap, {kHeap.value(), kPageSize, 2 * kPageSize, MREMAP_MAYMOVE});
  const sva::ThreadRegisters remapping = std::exchange(machine.now, other);
  machine.running = sva::ThreadName{2};
  machine.finish_call(0);
  machine.call(__NR_mmap, {0, kPageSize, PROT_WRITE, kPrivate});
  EXPECT_EQ(machine.finish_call(kHeap.value()), kHeap.value());
  machine.interrupt();
  machine.running = sva::ThreadName{1};
  machine.now = remapping;
  machine.finish_call(error(ENOMEM));
  EXPECT_EQ(machine.take_violations(), Names{"iago"});
  EXPECT_EQ(machine.now.rip, sva::Virtual());
}

TEST_F(GhostCalls, TheKernelCannotKeepSomeRandomBytesItsOwn) {
  machine.call(__NR_getrandom, {kBuffer, 16, 0});
  EXPECT_EQ(machine.finish_call(1), 16);
  EXPECT_NE(machine.load(kHeap + 24), kSecret);
}

TEST_F(GhostCalls, RandomBytesAreNotTheKernels) {
  const auto answer = [&](Word number, std::initializer_list<Word> arguments) {
    machine.call(number, arguments);
    machine.put_user(kHeap + 16, 4);
    EXPECT_EQ(machine.finish_call(8), 8);
    return machine.load(kHeap + 16);
  };
  const auto first = answer(__NR_getrandom, {kBuffer, 8, 0});
  EXPECT_NE(first, 4);
  EXPECT_NE(answer(__NR_getrandom, {kBuffer, 8, 0}), first);

  machine.store(kHeap + 0x100, 0x6172'752f'7665'642f);  // "/dev/urandom"
  machine.store(kHeap + 0x108, 0x6d6f'646e);
  machine.call(__NR_open, {kHeap.value() + 0x100, 0});
  machine.finish_call(3);
  machine.call(__NR_dup, {3});
  machine.finish_call(5);
  EXPECT_NE(answer(__NR_read, {5, kBuffer, 8}), 4);
  EXPECT_EQ(answer(__NR_read, {4, kBuffer, 8}), 4);
}

TEST_F(GhostCalls, RandomBytesAreAskedForAgainIfTheirPageIsAway) {
  machine.call(__NR_getrandom, {kBuffer, 8, 0});
  machine.swap_out(kHeap);
  EXPECT_EQ(machine.finish_call(8), __NR_getrandom);
  EXPECT_EQ(machine.now.rip, kCode - 2);
}

TEST(GhostCallsProperty, NoArgumentsOrResultsUpsetThePolicy) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto any = [&]() -> Word {
    const std::array<Word, 6> choices = {random() % 4,       random() % 8 * kPageSize,
                                         kHeap.value(),      kBuffer + (random() % 4 * 8),
                                         -(random() % 5000), random()};
    return choices.at(random() % choices.size());
  };
  for (int run = 0; run < 12; ++run) {
    Machine machine(/*denies=*/run % 2 == 0);
    machine.map(kHeap);
    for (Word number = 0; number < 460; ++number) {
      if (number == __NR_rt_sigreturn) continue;  // which stops the program
      if (number % 8 == 0) machine.map(kHeap);
      machine.store(kHeap + 16 + (random() % 8 * 8), any());
      machine.now.general[sva::kRbx] = kSecret;
      machine.call(number, {any(), any(), any(), any(), any(), any()});
      ASSERT_EQ(machine.now.general[sva::kRbx], machine.now.rip == sva::Virtual() ? kSecret : 0);
      machine.finish_call(any());
    }
    machine.save_and_restore();
  }
}

}  // namespace
}  // namespace policies::ghost::test
