// Where FreeBSD's ways differ from Linux's, and what its kernel could do with them.
#include <gtest/gtest.h>

#include <utility>

#include "tests/policies/ghost/machine.h"

namespace policies::ghost::test {
namespace {

using enum sva::Register;
using sva::kPageSize;

enum Call : std::uint16_t {
  // clang-format off
  kSyscall = 0, kFork = 2, kRead, kWrite, kBreak = 17, kGetpid = 20, kRecvmsg = 27, kVfork = 66,
  kMadvise = 75, kSysctl = 202, kMinherit = 250, kSigprocmask = 340, kSigaction = 416, kSigreturn,
  kGetcontext = 421, kSetcontext, kSwapcontext, kThrExit = 431, kThrNew = 455, kMmap = 477,
  kSigaltstack = 53, kShmOpen = 571, kSigfastblock = 573
  // clang-format on
};

constexpr sva::Virtual kHandler = kCode + 0x100;
constexpr sva::Virtual kElsewhere = kCode + 0x300;
constexpr sva::Virtual kTrampoline{0x7fff'0000'02d0};
constexpr sva::Virtual kFrame = kStack - 0x600;
constexpr sva::Physical kChildsRoot{0x20'0000};
constexpr Word kSignal = 30;
constexpr Word kCarry = 1;
constexpr Word kInputOutput = 5;
constexpr Word kNoMemory = 12;

// The heap's first page is there, and signal 30 has a handler.
struct GhostOnFreeBsd : testing::Test {
  GhostOnFreeBsd() {
    machine.map(kHeap);
    machine.map(kTrampoline.page());
    machine.write(machine.frame_of(kTrampoline), machine.conventions().trampoline());
    put(kHeap + 0xf00, {kHandler.value()});
    machine.call(kSigaction, {kSignal, kHeap.value() + 0xf00, 0});
    succeed(0);
  }

  void put(sva::Virtual first, std::initializer_list<Word> words) {
    for (const Word word : words) machine.store(std::exchange(first, first + sizeof word), word);
  }
  Word succeed(Word result) {
    machine.now.flags &= ~kCarry;
    return machine.finish_call(result);
  }
  Word fail(Word error) {
    machine.now.flags |= kCarry;
    return machine.finish_call(error);
  }
  bool has_failed() const { return (machine.now.flags & kCarry) != 0; }

  // The kernel writes the frame, and sets the registers for its trampoline.
  void send_signal(sva::Virtual handler, sva::Virtual trampoline = kTrampoline, Word mark = 0) {
    const sva::ContextPlaces places = machine.conventions().places_in(kFrame + 16);
    for (Word offset = 0; offset < 976; offset += 8) machine.put_user(kFrame + offset, 0);
    machine.put_user(kFrame, handler.value());
    machine.put_user(places.registers[sva::kFrameRip], machine.now.rip.value());
    machine.put_user(places.registers[sva::kFrameFlags], machine.now.flags);
    machine.put_user(places.registers[kRax], machine.now.general[kRax]);
    machine.put_user(places.mark, mark);
    machine.now.rip = trampoline;
    machine.now.general[kRsp] = kFrame.value();
    machine.now.general[kRdi] = kSignal;
    machine.now.general[kRdx] = kFrame.value() + 16;
  }

  Machine machine{true, monitors::Os::kFreeBsd};
};

TEST_F(GhostOnFreeBsd, TheKernelsCanaryIsWithheldAndTheArgumentsAreOpen) {
  EXPECT_EQ(machine.load(kCanaryEntry), 1);  // AT_IGNORE
  machine.store(kStrings, kSecret);
  machine.store(kStack - 8, kSecret);
  machine.interrupt();
  EXPECT_EQ(machine.get_user(kStrings), kSecret);
  EXPECT_EQ(machine.take_violations(), Names{});
  EXPECT_EQ(machine.get_user(kStack - 8), 0);
  EXPECT_EQ(machine.take_violations(), Names{"read"});
}

TEST_F(GhostOnFreeBsd, TheKernelsLibraryIsWithheld) {
  EXPECT_EQ(machine.load(kCanaryEntry + 32), 1);
}

TEST_F(GhostOnFreeBsd, TheStackStartsUnderTheArgumentsWhateverTheKernelSays) {
  sva::GeneralRegisters given = {};
  given[kRdi] = 0x7000;
  given[kRsp] = 0x9008;
  EXPECT_EQ(machine.conventions().start(given, {}).registers[kRsp], 0x6ff8);
}

TEST_F(GhostOnFreeBsd, TheCarrySaysThatACallFailed) {
  machine.call(kRead, {0, kHeap.value(), 8});
  EXPECT_EQ(fail(35), 35);
  EXPECT_TRUE(has_failed());
  machine.call(kRead, {0, kHeap.value(), 8});
  EXPECT_EQ(succeed(8), 8);
  EXPECT_FALSE(has_failed());
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.call(kRead, {0, kHeap.value(), 8});
  EXPECT_EQ(succeed(35), kInputOutput);
  EXPECT_TRUE(has_failed());
  EXPECT_EQ(machine.take_violations(), Names{"iago"});
}

TEST_F(GhostOnFreeBsd, ScratchRegistersComeBackUnloggedAndTheRestAreLogged) {
  machine.now.general[kRdx] = machine.now.general[kRbx] = kSecret;
  machine.call(kGetpid);
  machine.now.general[kRdx] = machine.now.general[kR10] = 7;
  succeed(1);
  EXPECT_EQ(machine.now.general[kRdx], kSecret);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.call(kGetpid);
  machine.now.general[kRbx] = 7;
  succeed(1);
  EXPECT_EQ(machine.now.general[kRbx], kSecret);
  EXPECT_EQ(machine.take_violations(), Names{"context"});
}

TEST_F(GhostOnFreeBsd, AnIndirectCallOpensWhatTheDirectOneWould) {
  put(kHeap, {1, kSecret});
  machine.call(kSyscall, {kWrite, 1, kHeap.value(), 8});
  EXPECT_EQ(machine.get_user(kHeap), 1);
  EXPECT_EQ(machine.get_user(kHeap + 8), 0);
  EXPECT_EQ(machine.take_violations(), Names{"read"});
}

TEST_F(GhostOnFreeBsd, MappingsCannotOverlapTheProgram) {
  machine.call(kMmap, {0, kPageSize, 3, 0x1002, ~Word{0}, 0});
  EXPECT_EQ(succeed(kHeap.value()), kNoMemory);
  EXPECT_TRUE(has_failed());
  EXPECT_EQ(machine.take_violations(), Names{"iago"});

  const Word end = kHeap.value() - kPageSize;
  machine.call(kBreak, {0});
  EXPECT_EQ(succeed(end), end);
  // The C library looks only at the carry.
  machine.call(kBreak, {end + (2 * kPageSize)});
  EXPECT_EQ(succeed(end), kNoMemory);
  EXPECT_TRUE(has_failed());
}

TEST_F(GhostOnFreeBsd, TheKernelMayNeitherDropNorSharePages) {
  machine.call(kMadvise, {kHeap.value(), kPageSize, 5});
  EXPECT_EQ(machine.now.general[kRdx], 4);
  succeed(0);
  machine.call(kMinherit, {kHeap.value(), kPageSize, 0});
  EXPECT_EQ(machine.now.general[kRax], kGetpid);
  succeed(1);
  EXPECT_TRUE(has_failed());
}

TEST_F(GhostOnFreeBsd, AMessagesHeaderIsWrittenBackButKeepsItsPointersAndRoom) {
  const Word control = kHeap.value() + 0x100;
  put(kHeap, {0, 0, 0, 0, control, 24});
  machine.call(kRecvmsg, {3, kHeap.value(), 0});
  machine.put_user(kHeap + 32, control);
  machine.put_user(kHeap + 40, (Word{0x20} << 32) | 16);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.put_user(kHeap + 32, control - 8);
  machine.put_user(kHeap + 40, 25);
  EXPECT_EQ(machine.take_violations(), (Names{"write", "iago"}));
  succeed(0);
  EXPECT_EQ(machine.load(kHeap + 32), control);
  EXPECT_EQ(machine.load(kHeap + 40), (Word{0x20} << 32) | 16);
}

TEST_F(GhostOnFreeBsd, RandomBytesAreTheEmulatorsEvenIfTheKernelFails) {
  put(kHeap, {(Word{37} << 32) | 1, 8, 0});
  machine.call(kSysctl, {kHeap.value(), 2, kHeap.value() + 16, kHeap.value() + 8, 0, 0});
  machine.put_user(kHeap + 16, 7);
  EXPECT_EQ(fail(14), 0);
  EXPECT_FALSE(has_failed());
  EXPECT_GT(machine.load(kHeap + 16), 7);
}

TEST_F(GhostOnFreeBsd, ALoanIsOpenUntilItIsEnded) {
  machine.call(kSigfastblock, {1, kHeap.value()});
  succeed(0);
  machine.interrupt();
  machine.save_and_restore();
  machine.put_user(kHeap, 1, 4);
  machine.resume();
  machine.call(kSigfastblock, {3, 0});
  EXPECT_EQ(machine.get_user(kHeap), 1);
  succeed(0);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.interrupt();
  machine.put_user(kHeap, 0, 4);
  EXPECT_EQ(machine.take_violations(), Names{"write"});
}

TEST_F(GhostOnFreeBsd, ALoanThatIsRefusedLeavesTheEarlierOne) {
  machine.call(kSigfastblock, {1, kHeap.value()});
  succeed(0);
  machine.call(kSigfastblock, {1, kHeap.value() + 64});
  machine.put_user(kHeap, 1, 4);
  machine.now.flags |= kCarry;
  machine.finish_call(kNoMemory);
  machine.interrupt();
  machine.put_user(kHeap, 2, 4);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.put_user(kHeap + 64, 2, 4);
  EXPECT_EQ(machine.take_violations(), Names{"write"});
}

TEST_F(GhostOnFreeBsd, AHandlerRunsByWayOfTheTrampolineAndReturns) {
  machine.now.general[kRbx] = kSecret;
  machine.call(kRead, {0, kHeap.value(), 8});
  machine.now.general[kRax] = 4;
  machine.now.flags |= kCarry;
  const sva::ThreadRegisters shown = machine.now;
  send_signal(kHandler);
  machine.now.general[kRsi] = kHeap.value();
  machine.resume();
  EXPECT_EQ(machine.now.rip, kTrampoline);
  EXPECT_EQ(machine.now.general[kRsi], kFrame.value() + 896);
  EXPECT_TRUE(machine.fetch());
  machine.now.general[kRsp] -= 8;
  machine.call(kSigreturn, {kFrame.value() + 16});
  EXPECT_EQ(machine.get_user(machine.conventions().places_in(kFrame + 16).registers[kRbx]), 0);
  machine.now = shown;
  machine.resume();
  EXPECT_EQ(machine.now.rip, kCode);
  EXPECT_EQ(machine.now.general[kRbx], kSecret);
  EXPECT_TRUE(has_failed());
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostOnFreeBsd, AForgedSignalIsDropped) {
  struct Forgery {
    sva::Virtual handler, trampoline;
    Word mark;
  };
  for (const auto [handler, trampoline, mark] :
       {Forgery{kElsewhere, kTrampoline, 0}, Forgery{kHandler, kHeap, 0},
        Forgery{kHandler, kTrampoline, sva::ContextPlaces::kSaved}}) {
    machine.call(kGetpid);
    machine.now.general[kRax] = 77;
    send_signal(handler, trampoline, mark);
    machine.resume();
    EXPECT_EQ(machine.now.rip, kCode);
    EXPECT_EQ(machine.now.general[kRax], 77);
    EXPECT_EQ(machine.take_violations(), Names{"signal"});
  }
}

TEST_F(GhostOnFreeBsd, AFrameAtTheVeryBottomOfTheSignalStackIsDropped) {
  constexpr Word kOnStack = 1;
  put(kHeap + 0xf00, {kHandler.value(), kOnStack});
  machine.call(kSigaction, {kSignal, kHeap.value() + 0xf00, 0});
  succeed(0);
  for (const Word room : {0, 0x100}) {
    put(kHeap, {kFrame.value() - room, 0x500 + room, 0});
    machine.call(kSigaltstack, {kHeap.value(), 0});
    succeed(0);
    machine.call(kGetpid);
    send_signal(kHandler);
    machine.resume();
    EXPECT_EQ(machine.now.rip, room == 0 ? kCode : kTrampoline);
    EXPECT_EQ(machine.take_violations(), room == 0 ? Names{"signal"} : Names{});
  }
}

TEST_F(GhostOnFreeBsd, AnonymousSharedMemoryHasNoPathToRead) {
  machine.call(kShmOpen, {1, 2, 0, 0, 0});
  EXPECT_EQ(succeed(3), 3);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostOnFreeBsd, TheOldHandlerIsOneThatTheProgramRegistered) {
  machine.call(kSigaction, {kSignal, 0, kHeap.value()});
  machine.put_user(kHeap, 1);
  machine.put_user(kHeap, kHandler.value());
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.put_user(kHeap, kElsewhere.value());
  EXPECT_EQ(machine.take_violations(), Names{"write"});
  succeed(0);
  EXPECT_EQ(machine.load(kHeap), kHandler.value());
}

TEST_F(GhostOnFreeBsd, AChangedTrampolineNeverRuns) {
  machine.interrupt();
  send_signal(kHandler);
  machine.resume();
  ASSERT_TRUE(machine.fetch());
  machine.interrupt();
  machine.poke(machine.frame_of(kTrampoline) + 0x100, 1);  // the time
  machine.resume();
  EXPECT_TRUE(machine.fetch());
  machine.interrupt();
  machine.poke(machine.frame_of(kTrampoline) + 8, 0x9090'9090);
  machine.resume();
  EXPECT_FALSE(machine.fetch());
  EXPECT_EQ(machine.take_violations(), Names{"signal"});
}

TEST_F(GhostOnFreeBsd, AContextIsSavedAndLoadedOutOfTheKernelsSight) {
  const sva::ContextPlaces places = machine.conventions().places_in(kHeap);
  machine.now.general[kRbx] = kSecret;
  machine.call(kGetcontext, {kHeap.value()});
  machine.put_user(places.registers[sva::kFrameRip], kElsewhere.value());
  machine.put_user(places.mark, sva::ContextPlaces::kSaved);
  machine.put_user(places.length, 0);
  fail(14);
  EXPECT_FALSE(has_failed());
  EXPECT_EQ(machine.load(places.length), 800);

  machine.now.rip = kHandler;
  machine.now.general[kRbx] = 0;
  machine.call(kSwapcontext, {kHeap.value() + 0x400, kHeap.value()});
  EXPECT_EQ(machine.now.general[kRax], kGetcontext);
  succeed(0);
  ASSERT_EQ(machine.now.rip, kHandler - 2);
  machine.now.rip = kHandler;
  machine.call(machine.now.general[kRax]);
  EXPECT_EQ(machine.now.general[kRax], kSigprocmask);
  EXPECT_EQ(machine.get_user(places.registers[kRbx]), 0);
  EXPECT_EQ(machine.take_violations(), Names{"read"});
  succeed(0);
  EXPECT_EQ(machine.now.rip, kCode);
  EXPECT_EQ(machine.now.general[kRbx], kSecret);
  EXPECT_EQ(machine.load(places.registers[sva::kFrameRip] + 0x400), kHandler.value());
}

TEST_F(GhostOnFreeBsd, AContextThatNobodySavedStopsTheProgram) {
  machine.call(kSetcontext, {kHeap.value()});
  succeed(0);
  EXPECT_EQ(machine.now.rip, sva::Virtual());
  EXPECT_EQ(machine.take_violations(), Names{"signal"});
}

TEST_F(GhostOnFreeBsd, AThreadStartsWhereItWasAskedToAndLosesItsStackWhenItEnds) {
  const Word top = kHeap.value() + 0xe00;
  put(kHeap, {kHandler.value(), kSecret, kHeap.value(), 0xe00, 0x5000, 0, kHeap.value() + 0x100});
  machine.call(kThrNew, {kHeap.value(), 104});
  machine.put_user(kHeap + 0x100, 100'001);
  machine.put_user(kHeap + 0x100, 1);  // that it has ended
  EXPECT_EQ(machine.take_violations(), Names{"write"});
  machine.listener->on_spawn(sva::ThreadName{2}, kRoot);
  succeed(0);
  EXPECT_FALSE(has_failed());
  machine.interrupt();

  machine.running = sva::ThreadName{2};
  machine.now = {.rip = kHandler, .fs_base = sva::Virtual(0x5000)};
  machine.now.general[kRsp] = top - 8;
  machine.resume();
  EXPECT_EQ(machine.now.general[kRdi], kSecret);
  machine.call(kThrExit, {kHeap.value()});
  machine.put_user(sva::Virtual(top - 0x200), 7);
  machine.put_user(kHeap, 1);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.put_user(sva::Virtual(top - 0x200), 7);
  machine.resume();
  EXPECT_EQ(machine.take_violations(), (Names{"write", "context"}));
}

TEST_F(GhostOnFreeBsd, TheKernelCannotSayWhichSideOfAForkIsTheChild) {
  machine.call(kFork);
  machine.listener->on_spawn(sva::ThreadName{2}, kChildsRoot);
  sva::ThreadRegisters shown = machine.now;
  machine.now.general[kRdx] = 1;
  succeed(9);
  EXPECT_EQ(machine.now.general[kRdx], 0);
  machine.interrupt();
  machine.space = kChildsRoot;
  machine.running = sva::ThreadName{2};
  machine.now = shown;
  EXPECT_EQ(fail(9), 0);
  EXPECT_FALSE(has_failed());
  EXPECT_EQ(machine.now.general[kRdx], 1);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostOnFreeBsd, AChildThatBorrowsTheStackGetsResultsThere) {
  machine.call(kVfork);
  machine.listener->on_spawn(sva::ThreadName{2}, kRoot);
  machine.running = sva::ThreadName{2};
  machine.resume();
  machine.now.general[kRsp] -= 0x200;
  const sva::Virtual buffer(machine.now.general[kRsp]);
  machine.call(kRead, {0, buffer.value(), 8});
  machine.put_user(buffer, 7);
  EXPECT_EQ(succeed(8), 8);
  EXPECT_EQ(machine.take_violations(), Names{});
  machine.call(kGetpid);
  machine.put_user(buffer, 9);
  succeed(1);
  EXPECT_EQ(machine.take_violations(), Names{"context"});
}

TEST_F(GhostOnFreeBsd, OnlyTheCopyRoutineCopiesUnloggedAndItGetsCiphertext) {
  machine.store(kHeap, kSecret);
  machine.interrupt();
  machine.tables[kRoot][kHeap].is_writable = false;
  EXPECT_EQ(machine.peek(machine.frame_of(kHeap)), 0);
  EXPECT_EQ(machine.take_violations(), Names{"read"});
  machine.is_in_copy_routine = true;
  machine.swap_in(kHeap, machine.copy_of(machine.frame_of(kHeap)));
  EXPECT_FALSE(machine.holds_in_the_open(kSecret));
  machine.resume();
  EXPECT_EQ(machine.load(kHeap), kSecret);
  EXPECT_EQ(machine.take_violations(), Names{});
}

TEST_F(GhostOnFreeBsd, HeldBytesAreReadInBulkButNotTheirNeighboursNorByTheCopyRoutine) {
  put(kHeap, {7, kSecret});
  machine.call(kWrite, {1, kHeap.value(), 8});
  const sva::Physical frame = machine.frame_of(kHeap);
  machine.peek(frame);
  const auto is_ignored = [&](std::uint64_t size) {
    return machine.listener->ignores({.access = sva::Access::kRead,
                                      .bytes = {frame, size},
                                      .address = sva::Virtual(0xffff'f800'0000'0000)});
  };
  EXPECT_FALSE(is_ignored(8));
  machine.listener->on_pinning({kHeap, kPageSize});
  machine.listener->on_device_start();
  EXPECT_TRUE(is_ignored(8));
  EXPECT_FALSE(is_ignored(16));
  machine.is_in_copy_routine = true;
  EXPECT_FALSE(is_ignored(8));
}

TEST_F(GhostOnFreeBsd, APipesReaderGetsItsBytesThoughThePageIsCopiedMeanwhile) {
  put(kHeap, {7, kSecret});
  const sva::Physical frame = machine.frame_of(kHeap);
  machine.call(kFork);
  machine.listener->on_spawn(sva::ThreadName{2}, kChildsRoot);
  const sva::ThreadRegisters forked = machine.now;
  succeed(9);
  machine.call(kWrite, {1, kHeap.value(), 8});
  machine.listener->on_pinning({kHeap, kPageSize});
  machine.listener->on_device_start();

  machine.space = kChildsRoot;
  machine.running = sva::ThreadName{2};
  machine.is_in_copy_routine = true;
  machine.swap_in(kHeap, machine.copy_of(frame));
  machine.is_in_copy_routine = false;
  EXPECT_FALSE(machine.holds_in_the_open(kSecret));
  machine.now = forked;
  machine.resume();
  EXPECT_EQ(machine.load(kHeap + 8), kSecret);
  machine.interrupt();
  EXPECT_EQ(machine.peek(frame), 7);
  EXPECT_EQ(machine.take_violations(), Names{});
}

}  // namespace
}  // namespace policies::ghost::test
