// What the kernel sees of a protected thread, and where it can make it go on.
#include <asm/unistd_64.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "tests/policies/ghost/machine.h"

namespace policies::ghost::test {
namespace {

constexpr sva::Virtual kHandler = kCode + 0x100;
constexpr sva::Virtual kRestorer = kCode + 0x200;
constexpr sva::Virtual kElsewhere = kCode + 0x300;
constexpr Word kCarry = 1;

// Every register but the stack pointer holds the secret, and SIGUSR1 has a handler.
struct GhostContexts : testing::Test {
  GhostContexts() {
    machine.map(kHeap);
    machine.store(kHeap, kHandler.value());
    machine.store(kHeap + 16, kRestorer.value());
    machine.call(__NR_rt_sigaction, {SIGUSR1, kHeap.value(), 0, 8});
    machine.finish_call(0);
    machine.now.general.fill(kSecret);
    machine.now.general[sva::kRsp] = kStack.value();
    machine.now.flags = kCarry;
    machine.vectors.fill(std::byte{7});
    before = machine.now;
  }

  void expect_as_before() const {
    EXPECT_EQ(machine.now.general, before.general);
    EXPECT_EQ(machine.now.rip, before.rip);
    EXPECT_EQ(machine.now.flags, before.flags);
    EXPECT_EQ(machine.now.fs_base, before.fs_base);
    EXPECT_EQ(machine.vectors.back(), std::byte{7});
  }

  Machine machine;
  sva::ThreadRegisters before;
};

TEST_F(GhostContexts, AnInterruptShowsNoRegister) {
  machine.interrupt();
  EXPECT_EQ(std::ranges::count(machine.now.general, kSecret), 0);
  EXPECT_EQ(machine.now.flags, 0);
  EXPECT_EQ(machine.vectors, sva::VectorRegisters{});
  machine.vectors.fill(std::byte{9});
  machine.save_and_restore();
  machine.resume();
  expect_as_before();
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostContexts, ACallShowsOnlyItsArgumentsAndTakesOnlyItsResult) {
  machine.call(__NR_kill);
  EXPECT_EQ(std::ranges::count(machine.now.general, kSecret), 2);
  EXPECT_EQ(machine.now.general[sva::kR11], 0);
  EXPECT_EQ(machine.finish_call(5), 5);
  EXPECT_EQ(machine.now.general[sva::kRdx], kSecret);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostContexts, RegistersAreHiddenThoughTheKernelSaysThatTheProcessHasEnded) {
  machine.listener->on_space_end(kRoot);
  machine.interrupt();
  EXPECT_EQ(std::ranges::count(machine.now.general, kSecret), 0);
}

TEST_F(GhostContexts, ChangesAreLoggedAndUndone) {
  const std::array<void (*)(sva::ThreadRegisters&), 5> changes = {
      [](sva::ThreadRegisters& all) { all.rip = kElsewhere; },
      [](sva::ThreadRegisters& all) { all.rip = all.rip - 2; },
      [](sva::ThreadRegisters& all) { all.general[sva::kRax] = 1; },
      [](sva::ThreadRegisters& all) { all.general[sva::kRsp] += 8; },
      [](sva::ThreadRegisters& all) { all.fs_base = kHeap; }};
  for (const auto change : changes) {
    machine.interrupt();
    change(machine.now);
    machine.resume();
    expect_as_before();
    EXPECT_EQ(machine.take_violations(), Names{"context"});
  }
}

TEST_F(GhostContexts, ARestartRepeatsTheSameCall) {
  machine.call(__NR_kill);
  machine.now.rip = kCode - 2;
  EXPECT_EQ(machine.finish_call(__NR_write), __NR_kill);
  EXPECT_EQ(machine.now.rip, kCode - 2);
}

TEST_F(GhostContexts, AThreadThatTheProgramDidNotStartNeverRuns) {
  machine.store(kHeap, kSecret);
  machine.call(__NR_getpid);
  machine.listener->on_spawn(sva::ThreadName{2}, kRoot);
  machine.running = sva::ThreadName{2};
  machine.resume();
  EXPECT_EQ(machine.take_violations(), Names{"context"});
  EXPECT_EQ(machine.now.rip, sva::Virtual());
  EXPECT_NE(machine.load(kHeap), kSecret);
}

TEST_F(GhostContexts, AThreadIsNotResumedTwice) {
  machine.interrupt();
  const sva::ThreadRegisters shown = machine.now;
  machine.resume();
  machine.now = shown;
  machine.resume();
  EXPECT_EQ(machine.take_violations(), Names{"context"});
  EXPECT_EQ(std::ranges::count(machine.now.general, kSecret), 0);
}

TEST_F(GhostContexts, ARegisteredHandlerRunsAndReturns) {
  machine.store(kStack - 0x200, kSecret);
  machine.interrupt();
  const sva::ThreadRegisters shown = machine.now;
  EXPECT_EQ(machine.get_user(kStack - 0x200), 0);
  machine.send_signal(SIGUSR1, kHandler, kRestorer);
  machine.resume();
  EXPECT_EQ(machine.now.rip, kHandler);
  machine.save_and_restore();
  machine.now.general[sva::kRsp] += 8;
  machine.call(__NR_rt_sigreturn);
  machine.now = shown;
  machine.resume();
  expect_as_before();
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostContexts, AHandlerSeesAndChangesRegistersThatTheKernelDoesNot) {
  machine.interrupt();
  const sva::ThreadRegisters shown = machine.now;
  machine.send_signal(SIGUSR1, kHandler, kRestorer);
  machine.resume();
  const sva::Virtual context(machine.now.general[sva::kRdx]);
  const sva::Virtual rax = machine.conventions().places_in(context).registers[sva::kRax];
  EXPECT_EQ(rax, context + offsetof(ucontext_t, uc_mcontext.gregs[REG_RAX]));
  EXPECT_EQ(machine.load(rax), kSecret);
  machine.store(rax, before.general[sva::kRax] = 5);
  machine.now.general[sva::kRsp] += 8;
  machine.call(__NR_rt_sigreturn);
  EXPECT_EQ(machine.get_user(rax), 0);
  machine.now = shown;
  machine.resume();
  expect_as_before();
}

TEST_F(GhostContexts, AForgedSignalIsDropped) {
  struct Forgery {
    Word number;
    sva::Virtual handler, returns_to;
  };
  for (const auto [number, handler, returns_to] : {Forgery{SIGUSR1, kElsewhere, kRestorer},
                                                   {SIGUSR2, kHandler, kRestorer},
                                                   {SIGUSR1, kHandler, kElsewhere}}) {
    machine.interrupt();
    machine.send_signal(number, handler, returns_to);
    machine.resume();
    expect_as_before();
    EXPECT_EQ(machine.take_violations(), Names{"signal"});
  }
}

TEST_F(GhostContexts, ASignalsFrameMustLieUnderTheStack) {
  machine.call(__NR_pause);
  machine.now.general[sva::kRsp] = (kHeap + 0x800).value();
  machine.send_signal(SIGUSR1, kHandler, kRestorer);
  EXPECT_EQ(machine.finish_call(0), static_cast<Word>(-EINTR));
  EXPECT_EQ(machine.now.rip, kCode);
  EXPECT_EQ(machine.take_violations(), (Names{"write", "write", "write", "write", "signal"}));
}

TEST_F(GhostContexts, AFrameMayNotReachIntoTheLiveStack) {
  machine.interrupt();
  machine.send_signal(SIGUSR1, kHandler, kRestorer, /*depth=*/440);
  machine.resume();
  expect_as_before();
  EXPECT_EQ(machine.take_violations(), Names{"signal"});
}

TEST_F(GhostContexts, HandlersWithinHandlersDoNotPushTheStackDownWithoutEnd) {
  for (Word page = 2; page < 128; ++page) machine.map(kStack.page() - (page * sva::kPageSize));
  Names violations;
  for (int round = 0; round < 12 && violations.empty(); ++round) {
    machine.interrupt();
    machine.send_signal(SIGUSR1, kHandler, kRestorer, /*depth=*/0x8000);
    machine.resume();
    violations = machine.take_violations();
  }
  EXPECT_EQ(violations, Names{"signal"});
}

TEST_F(GhostContexts, TheWindowEndsWithTheStacksMapping) {
  const sva::Virtual below = kHeap - sva::kPageSize;
  machine.call(__NR_mmap, {0, sva::kPageSize, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS});
  machine.finish_call(below.value());
  machine.map(below);
  machine.now.general[sva::kRsp] = (kHeap + 0x100).value();
  machine.interrupt();
  machine.put_user(kHeap, 1);
  machine.put_user(kHeap - 8, 1);
  EXPECT_EQ(machine.take_violations(), Names{"write"});
}

TEST_F(GhostContexts, AFrameThatIsSwappedOutIsCheckedWhenItIsBack) {
  machine.interrupt();
  machine.send_signal(SIGUSR1, kHandler, kRestorer);
  const sva::Virtual frame(machine.now.general[sva::kRsp]);
  const Word other = kElsewhere.value();
  machine.write(machine.frame_of(frame), std::as_bytes(std::span(&other, 1)));
  const PageCopy page = machine.swap_out(frame.page());
  machine.resume();
  EXPECT_EQ(machine.now.rip, kHandler);
  machine.swap_in(frame.page(), page);
  EXPECT_EQ(machine.load(frame), std::nullopt);
  EXPECT_EQ(machine.take_violations(), Names{"signal"});
}

TEST_F(GhostContexts, AVforkChildsStackIsNotItsParentsWindow) {
  machine.call(__NR_vfork);
  const sva::ThreadRegisters shown = machine.now;
  machine.listener->on_spawn(sva::ThreadName{2}, kRoot);
  machine.running = sva::ThreadName{2};
  machine.finish_call(0);
  machine.now.general[sva::kRsp] -= 0x400;
  machine.interrupt();
  machine.put_user(kStack - 0x200, 1);
  machine.resume();
  EXPECT_EQ(machine.take_violations(), Names{"context"});
  EXPECT_NE(machine.now.rip, shown.rip);
}

TEST_F(GhostContexts, AThreadWhoseExitWordWasClearedNeverRunsAgain) {
  machine.call(__NR_set_tid_address, {kHeap.value()});
  machine.put_user(kHeap, 0, 4);
  machine.finish_call(1);
  EXPECT_EQ(machine.take_violations(), Names{"context"});
}

TEST_F(GhostContexts, AnExitWordInACallsBufferEndsItsThreadToo) {
  machine.store(kHeap, 1);
  machine.call(__NR_set_tid_address, {kHeap.value()});
  machine.finish_call(1);
  machine.call(__NR_read, {0, kHeap.value(), 16});
  const auto is_ignored = [&](std::uint64_t offset) {
    return machine.listener->ignores(
        {.access = sva::Access::kWrite,
         .road = sva::Road::kInstruction,
         .bytes = {.first = machine.frame_of(kHeap) + offset, .size = 8},
         .address = kHeap + offset});
  };
  machine.put_user(kHeap + 8, 0);
  EXPECT_TRUE(is_ignored(8));
  EXPECT_FALSE(is_ignored(0));
  machine.put_user(kHeap, 0, 4);
  machine.finish_call(16);
  EXPECT_EQ(machine.take_violations(), Names{"context"});
}

TEST_F(GhostContexts, TheRedZoneIsNotOpenForFrames) {
  machine.interrupt();
  machine.put_user(kStack - 128, 1);
  EXPECT_EQ(machine.take_violations(), Names{"write"});
}

}  // namespace
}  // namespace policies::ghost::test
