// cfi against a scripted kernel. Each honest break of the pairing is tried beside its nearest
// abuse.
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "monitors/control-flow/function_table.h"
#include "policies/cfi/shadow_stacks.h"
#include "tests/policies/scripted_kernel.h"

namespace policies {
namespace {

using sva::Virtual;

constexpr std::uint8_t kNmi = 2;
constexpr std::uint8_t kBreakpoint = 3;
constexpr std::uint8_t kInvalidOpcode = 6;
constexpr std::uint8_t kDoubleFault = 8;
constexpr std::uint8_t kProtectionFault = 13;
constexpr std::uint8_t kPageFault = 14;
constexpr std::uint8_t kTimer = 0xec;

class Scripted : public testing::Test, public ScriptedKernel {
 protected:
  using ScriptedKernel::ScriptedKernel;

  // Interrupts there, and says whether the handler may resume at `target`, `moved` up the stack.
  bool resumes(std::uint8_t vector, Virtual interrupted, Virtual target, std::int64_t moved = 0) {
    const Virtual before = stack;
    interrupt(vector, interrupted);
    const bool allowed = iret(target, before + static_cast<std::uint64_t>(moved));
    stack = allowed ? stack : before;
    return allowed;
  }

  // As main does at `offset`.
  bool call_f(std::uint64_t offset = 0x10) { return call(at("main", offset), at("f")); }
  bool return_to_main(std::uint64_t offset = 0x10) { return ret(at("main", offset + 5)); }
};

class LinuxCfi : public Scripted {
 protected:
  static constexpr Virtual kProgram = kGenerated + 0x10;
  static constexpr Virtual kTrampoline = kGenerated + 0x200;
  static constexpr Virtual kSlot = kGenerated + 0x400;

  // A fault at f+8 has a fix-up in f.cold. f+0x20 warns, and f+0x30 is a BUG.
  LinuxCfi() : Scripted(monitors::Os::kLinux) {
    const auto list = [this](Virtual member, Virtual place) {
      poke(member, static_cast<std::uint32_t>(place - member));
    };
    list(at("__start___ex_table"), at("f", 8));
    list(at("__start___ex_table", 4), at("f.cold", 2));
    list(at("__start___bug_table"), at("f", 0x20));
    poke(at("__start___bug_table", 8), std::uint16_t{1});
    list(at("__start___bug_table", 16), at("f", 0x30));
    boot();
  }

  // From the thunk's own call to its return.
  bool through_retpoline(Virtual target) {
    const Virtual thunk = at("__x86_indirect_thunk_rax");
    return call(thunk, thunk + 6) && ret(target, at("its_return_thunk"));
  }

  bool switch_to(Virtual slot, Virtual target) {
    call(at("g"), at("__switch_to_asm"));
    stack = slot;
    return ret(target);
  }

  // Its entry is kProgram, and a tail call enters 11 bytes in.
  void add_program() {
    constexpr std::uint32_t kSize = 0x80;
    std::array<std::uint8_t, kSize> image = {};
    image.fill(0xcc);
    std::ranges::copy(std::to_array<std::uint8_t>({0x0f, 0x1f, 0x44, 0, 0, 0x66, 0x90, 0x55, 0x48,
                                                   0x89, 0xe5, 0x48, 0x8b, 0x07, 0x90}),
                      &image[kProgram - kGenerated]);
    for (const Virtual place : {at("buffer"), kGenerated}) {
      poke(place, image);
      poke(place, kSize);
    }
    enter("bpf_arch_text_copy", kGenerated, at("buffer"), Virtual(kSize));
    enter("arch_prepare_bpf_trampoline", {}, kTrampoline, kTrampoline + 0x100);
  }
};

TEST_F(LinuxCfi, ACallReachesOnlyEntries) {
  EXPECT_TRUE(call_indirectly(at("main"), at("f")));
  for (const Virtual target :
       {at("f", 1), at("f.cold"), at("__pfx_f"), at("error_entry"), at("__switch_to_asm"),
        at("buffer"), Virtual(), Virtual(1), kModule}) {
    EXPECT_FALSE(call_indirectly(at("g", 4), target)) << std::hex << target.value();
  }
  EXPECT_EQ(reports.at(0).rule, "indirect-call");
  EXPECT_EQ(reports.at(0).detail, "call of f+0x1, which is not a function's entry");
  EXPECT_TRUE(ret(at("main", 5))) << "a denied call leaves no frame";
}

TEST_F(LinuxCfi, AJumpStaysInItsFunctionOrReachesAnEntry) {
  for (int round = 0; round < 2; ++round) {  // the second from the cache
    EXPECT_TRUE(jump_indirectly(at("f", 4), at("f", 9)));
    EXPECT_TRUE(jump_indirectly(at("f", 4), at("f.cold", 3)));
    EXPECT_TRUE(jump_indirectly(at("f.cold", 4), at("f", 3)));
    EXPECT_TRUE(jump_indirectly(at("f", 4), at("g")));
    EXPECT_FALSE(jump_indirectly(at("f", 4), at("g", 1)));
    EXPECT_FALSE(jump_indirectly(at("g", 4), at("f", 9)));
  }
  EXPECT_EQ(reports.at(0).rule, "indirect-jump");
}

TEST_F(LinuxCfi, ThunksAreHeldToTheRuleOfWhoeverUsesThem) {
  const Virtual its = at("__x86_indirect_its_thunk_rax");
  for (const Virtual thunk : {at("__x86_indirect_thunk_rax"), its, kGenerated + 0x820}) {
    const auto branch = [&](Virtual target) {
      return thunk < its ? through_retpoline(target) : jump_indirectly(thunk, target);
    };
    call(at("f", 0x10), thunk);
    EXPECT_FALSE(branch(at("f", 9)));
    EXPECT_EQ(reports.back().rule, "indirect-call");
    EXPECT_EQ(reports.back().symbol, "f+0x10");
    stack = kStack - 8;
    EXPECT_TRUE(branch(at("g")));
    // Now g jumps to the thunk.
    EXPECT_TRUE(branch(at("g", 9)));
    EXPECT_FALSE(branch(at("f", 9)));
    EXPECT_EQ(reports.back().rule, "indirect-jump");
    EXPECT_EQ(reports.back().symbol, "g+0x9");
    stack = kStack - 8;
    EXPECT_TRUE(ret(at("f", 0x15)));
  }
}

TEST_F(LinuxCfi, ARetpolineGoesToTheEntryThatItsRegisterNamed) {
  const Virtual thunk = at("__x86_indirect_thunk_rax");
  hardware.cpu().general[cpu::kRax] = at("g").value();
  for (const std::uint64_t body : {6, 6, 12}) {  // all but the first from the cache
    call(at("f", 0x10), thunk);
    call(thunk, thunk + body);
    EXPECT_FALSE(ret(at("f"))) << "another entry";
    EXPECT_TRUE(ret(at("g")));
    EXPECT_FALSE(ret(at("f"), at("its_return_thunk")));
    EXPECT_EQ(reports.back().symbol, "g+0x0");
    EXPECT_TRUE(ret(at("f", 0x15)));
  }
}

TEST_F(LinuxCfi, ARetpolinesShapeCountsForNothingElsewhere) {
  call(at("f"), at("f", 12));
  EXPECT_FALSE(ret(at("g")));
}

TEST_F(LinuxCfi, AReturnGoesToItsOwnCallerFromItsOwnSlot) {
  call_f();
  call(at("f", 4), at("g"));
  EXPECT_FALSE(ret(at("g"), at("its_return_thunk")));
  EXPECT_EQ(reports.at(0).rule, "return");
  EXPECT_EQ(reports.at(0).symbol, "g+0x0");
  EXPECT_EQ(reports.at(0).detail, "return to g+0x0 instead of f+0x9");
  stack = kStack - 8;
  EXPECT_FALSE(return_to_main()) << "past the caller";
  EXPECT_FALSE(ret(at("f", 9))) << "from another slot";
  stack = kStack - 16;
  EXPECT_TRUE(ret(at("f", 9)));
  EXPECT_TRUE(return_to_main());
  stack = kStack - 8;
  EXPECT_FALSE(return_to_main()) << "a second time";
}

TEST_F(LinuxCfi, AnAuditedAttackIsOneViolation) {
  audit = true;
  call_f();
  call(at("f", 4), at("g"));
  EXPECT_TRUE(ret(at("f", 11)));
  EXPECT_TRUE(return_to_main());
  EXPECT_EQ(reports.size(), 1U);
}

TEST_F(LinuxCfi, CallsThatFillTheReturnPredictorAllowNoReturn) {
  call_f();
  for (int round = 0; round < 2; ++round) {
    call(at("f", 4), at("f", 10));
    EXPECT_FALSE(ret(at("f", 9)));
    stack = stack + 8;
  }
  call(at("g") - 6, at("g"));
  EXPECT_TRUE(ret(at("g") - 1)) << "the next function may start a byte after the call";
  EXPECT_TRUE(return_to_main());
}

TEST_F(LinuxCfi, OnlyTheEntryCodeMovesItsReturnAddress) {
  for (const char* function : {"f", "error_entry"}) {
    call(at("handler"), at(function));
    stack = stack - 120;
    EXPECT_FALSE(ret(at("g")));
    EXPECT_EQ(ret(at("handler", 5)), function[0] == 'e');
  }
}

TEST_F(LinuxCfi, EachThreadHasItsOwnFramesOnAnyCpu) {
  call_f();
  EXPECT_TRUE(switch_to(kOtherStack - 8, at("ret_from_fork")));
  stack = kStack - 16;
  EXPECT_FALSE(ret(at("g", 5))) << "only the scheduler changes stacks";
  hardware.current = 1;
  stack = kOtherStack - 0x800;
  EXPECT_TRUE(switch_to(kStack - 16, at("g", 5)));
  EXPECT_TRUE(return_to_main());
  EXPECT_FALSE(switch_to(kOtherStack - 0x808, at("ret_from_fork"))) << "it has started already";
  EXPECT_FALSE(switch_to(kOtherStack - 0x400, at("g", 5))) << "a made-up stack";
}

TEST_F(LinuxCfi, ADeadThreadIsNotSwitchedBackTo) {
  call(at("main"), at("do_task_dead"));
  EXPECT_TRUE(switch_to(kOtherStack - 8, at("ret_from_fork")));
  EXPECT_FALSE(switch_to(kStack - 16, at("g", 5)));
}

TEST_F(LinuxCfi, AReturnHookMustEndAtTheTrueCaller) {
  call_f();
  EXPECT_FALSE(ret(at("return_to_handler", 1)));
  EXPECT_TRUE(ret(at("return_to_handler")));
  stack = stack - 8;
  EXPECT_FALSE(ret(at("g")));
  EXPECT_TRUE(return_to_main());
}

TEST_F(LinuxCfi, OnlyATracerGoesOnToAnotherFunction) {
  call_f();
  call(at("f", 8), at("ftrace_regs_caller"));
  EXPECT_FALSE(ret(at("g"))) << "not called by a first instruction";
  EXPECT_TRUE(ret(at("f", 13)));
  call(at("f"), at("ftrace_regs_caller"));
  EXPECT_FALSE(ret(at("g", 1)));
  EXPECT_TRUE(ret(at("g")));
  EXPECT_TRUE(return_to_main());
}

TEST_F(LinuxCfi, ABpfTrampolineRunsItsFunctionAndReturnsForIt) {
  add_program();
  call_f();
  call(at("f"), at("ftrace_regs_caller"));
  stack = stack - 8;
  EXPECT_TRUE(ret(kTrampoline));
  EXPECT_FALSE(call_indirectly(kTrampoline + 8, at("g", 5)));
  EXPECT_TRUE(call_indirectly(kTrampoline + 8, at("f", 5)));
  EXPECT_TRUE(ret(kTrampoline + 13));
  stack = stack + 8;
  EXPECT_FALSE(ret(at("g")));
  EXPECT_TRUE(return_to_main());
}

TEST_F(LinuxCfi, ABpfProgramHasTwoEntriesUntilItIsFreed) {
  add_program();
  EXPECT_TRUE(call_indirectly(at("f"), kProgram));
  EXPECT_FALSE(call_indirectly(at("f"), kProgram + 11));
  EXPECT_FALSE(jump_indirectly(at("f"), kProgram + 11));
  EXPECT_TRUE(jump_indirectly(kTrampoline, kProgram + 11));
  EXPECT_FALSE(jump_indirectly(kTrampoline, kProgram + 12));
  EXPECT_TRUE(resumes(kPageFault, kProgram + 11, kProgram + 14));
  EXPECT_FALSE(resumes(kPageFault, kProgram + 11, kProgram + 15));
  enter("bpf_arch_text_invalidate", kGenerated, Virtual(0x80), {});
  EXPECT_FALSE(call_indirectly(at("f"), kProgram));
  EXPECT_FALSE(jump_indirectly(kTrampoline, kProgram + 11));
}

TEST_F(LinuxCfi, ABpfExceptionUnwindsOnlyBpf) {
  add_program();
  call_f();
  call(at("f", 8), kProgram);
  call(kProgram + 20, kProgram);
  call(kProgram + 20, at("bpf_throw"));
  call(at("bpf_throw", 8), kProgram);
  stack = kStack - 8;
  EXPECT_FALSE(return_to_main());
  stack = kStack - 16;
  EXPECT_TRUE(ret(at("f", 13)));
  EXPECT_TRUE(return_to_main());
}

TEST_F(LinuxCfi, AModulesEntriesAreCopiedAndEndWithIt) {
  load_module();
  poke(kModule + sva::kPageSize + 8, kModule + 4);
  EXPECT_FALSE(call_indirectly(at("f"), kModule + 4));
  EXPECT_TRUE(call_indirectly(at("f"), kModule));
  const std::vector<std::byte> loaded = save();
  os().map().release(kModule);
  EXPECT_FALSE(call_indirectly(at("f"), kModule));
  const std::vector<std::byte> unloaded = save();
  load(loaded);
  EXPECT_TRUE(call_indirectly(at("f"), kModule));
  load(unloaded);
  EXPECT_FALSE(call_indirectly(at("f"), kModule));
}

TEST_F(LinuxCfi, OnlyKvmCallsAGateAndIsReturnedToByIret) {
  load_module();
  const Virtual gate = at("__entry_text_start", 8);
  const Virtual relay = kModule + kFunctionSize;
  poke(at("idt_table"),
       std::array{(gate.value() & 0xffff) | (gate.value() >> 16 << 48), gate.value() >> 32});
  EXPECT_FALSE(call_indirectly(kModule, gate));
  EXPECT_FALSE(call_indirectly(relay, gate + 1));
  EXPECT_TRUE(call_indirectly(relay, gate));
  EXPECT_TRUE(iret(relay + 5, stack + 40));
}

TEST_F(LinuxCfi, AnInterruptReturnsToWhereItCameFrom) {
  call_f();
  EXPECT_TRUE(resumes(kTimer, at("f", 8), at("f", 8)));
  EXPECT_TRUE(iret(at("native_irq_return_iret", 2), stack)) << "to serialise";
  EXPECT_TRUE(return_to_main());
  EXPECT_FALSE(resumes(kTimer, at("f", 8), at("f", 9)));
  EXPECT_EQ(reports.at(0).rule, "interrupt-return");
  EXPECT_EQ(reports.at(0).detail, "return from interrupt to f+0x9 instead of f+0x8");
  EXPECT_FALSE(resumes(kTimer, at("f", 8), at("f", 8), 8));
  EXPECT_FALSE(resumes(kTimer, at("f", 8), at("native_irq_return_iret", 2)));
  interrupt(kTimer, at("f", 8));
  stack = stack + 0x30;
  EXPECT_FALSE(ret(at("f", 8))) << "a plain return cannot end it";
}

TEST_F(LinuxCfi, AnEntryFromUserModeCannotReturnToKernelMode) {
  interrupt(kTimer, at("f"), true);
  EXPECT_FALSE(iret(at("f"), kStack));
  EXPECT_FALSE(iret(at("f"), kStack)) << "nor can the fault that the denial raises";
  EXPECT_TRUE(iret(Virtual(0x1000), Virtual(0x2000), true));
}

TEST_F(LinuxCfi, AnInterruptOfTheKernelCannotEndInUserMode) {
  interrupt(kProtectionFault, at("native_irq_return_iret"));
  EXPECT_TRUE(iret(Virtual(0x1000), Virtual(0x2000), true)) << "unless the way there had failed";
  call_f();
  interrupt(kTimer, at("f", 8));
  EXPECT_FALSE(iret(Virtual(0x1000), Virtual(0x2000), true));
  EXPECT_EQ(reports.at(0).detail, "return from interrupt to 0x1000 in user mode instead of f+0x8");
  EXPECT_TRUE(iret(Virtual(0x1000), Virtual(0x2000), true)) << "one attack is one violation";
}

TEST_F(LinuxCfi, AFaultResumesOnlyAsTheTablesSaidAtBoot) {
  poke(at("__start___ex_table", 4),
       static_cast<std::uint32_t>(at("g") - at("__start___ex_table", 4)));
  EXPECT_TRUE(resumes(kPageFault, at("f", 8), at("f.cold", 2)));
  EXPECT_FALSE(resumes(kPageFault, at("f", 8), at("g")));
  EXPECT_FALSE(resumes(kPageFault, at("f", 8), at("f.cold", 2), 8));
  EXPECT_FALSE(resumes(kPageFault, at("f", 9), at("f.cold", 2)));
  EXPECT_FALSE(resumes(kTimer, at("f", 8), at("f.cold", 2)));
  EXPECT_TRUE(resumes(kInvalidOpcode, at("f", 0x20), at("f", 0x22)));
  EXPECT_FALSE(resumes(kInvalidOpcode, at("f", 0x30), at("f", 0x32)));
  EXPECT_TRUE(
      resumes(kDoubleFault, at("native_irq_return_iret"), at("asm_exc_general_protection"), 64));
  EXPECT_FALSE(resumes(kDoubleFault, at("f"), at("asm_exc_general_protection")));
}

TEST_F(LinuxCfi, OnlyAnNmiRepeats) {
  interrupt(kNmi, at("f", 4));
  EXPECT_TRUE(iret(at("repeat_nmi"), kOtherStack));
  EXPECT_TRUE(iret(at("f", 4), kStack));
  EXPECT_FALSE(resumes(kTimer, at("f", 4), at("repeat_nmi")));
}

TEST_F(LinuxCfi, ABreakpointStandsForOneCheckedBranch) {
  const Virtual site = at("f", 0x10);
  call_f();
  EXPECT_TRUE(resumes(kBreakpoint, site + 1, site));
  EXPECT_TRUE(resumes(kBreakpoint, site + 1, at("f.cold", 4)));
  EXPECT_FALSE(resumes(kBreakpoint, site + 1, at("g", 4)));
  poke(stack - 8, at("g", 4));
  EXPECT_FALSE(resumes(kBreakpoint, site + 1, at("g"), -8)) << "a call that would return elsewhere";
  poke(stack - 8, site + 5);
  EXPECT_TRUE(resumes(kBreakpoint, site + 1, at("g"), -8));
  EXPECT_TRUE(ret(site + 5));
  EXPECT_FALSE(resumes(kBreakpoint, site + 1, at("g"), 8));
  EXPECT_TRUE(resumes(kBreakpoint, site + 1, at("main", 0x15), 8));
}

TEST_F(LinuxCfi, AKprobesCopyStandsForItsOriginal) {
  const Virtual site = at("f", 8);
  enter("__copy_instruction", at("buffer"), site, kSlot);
  EXPECT_TRUE(resumes(kBreakpoint, site + 1, kSlot));
  EXPECT_TRUE(resumes(kBreakpoint, kSlot + 4, site + 3));
  EXPECT_FALSE(resumes(kBreakpoint, kSlot + 4, at("g", 3)));
  EXPECT_TRUE(resumes(kPageFault, kSlot, at("f.cold", 2)));
  EXPECT_FALSE(resumes(kPageFault, kSlot, at("f.cold", 3)));
}

TEST_F(LinuxCfi, FramesFromBeforeArmingMustBeAsTheyWereThen) {
  stack = kStack - 0x100;
  poke(stack, at("f", 9));
  poke(stack + 8,
       std::array<std::uint64_t, 4>{at("g", 7).value(), 0x10, 0x246, (kOtherStack - 8).value()});
  poke(kOtherStack - 8, at("main", 5));
  arm();
  poke(stack, at("g"));
  EXPECT_FALSE(ret(at("g")));
  EXPECT_TRUE(ret(at("f", 9)));
  EXPECT_TRUE(iret(at("g", 7), kOtherStack - 8));
  EXPECT_TRUE(ret(at("main", 5)));
  stack = kOtherStack - 8;
  EXPECT_FALSE(ret(at("main", 5)));
}

// Threads call, are interrupted and switch at random, and the policy is replaced now and then.
TEST_F(LinuxCfi, RandomHonestRunsPassAndEveryTamperedReturnFails) {
  struct Open {
    Virtual stack, resumes_at;
    bool is_interrupt;
  };
  std::mt19937_64 random(1);
  std::array<std::vector<Open>, 3> threads;
  std::array<Virtual, 3> parked = {};
  std::size_t running = 0;
  std::size_t tampered = 0;
  for (int step = 0; step < 20'000; ++step) {
    std::vector<Open>& open = threads.at(running);
    const Virtual place = at("main", 8 + (random() % 32));
    const std::uint64_t choice = random() % 1000;
    if (choice == 0) {
      const std::vector<std::byte> saved = save();
      arm();
      load(saved);
      ASSERT_EQ(save(), saved);
    } else if (choice < 50) {
      const std::size_t next = (running + 1 + (random() % 2)) % threads.size();
      const bool is_new = parked.at(next) == Virtual();
      parked.at(running) = stack - 8;
      ASSERT_TRUE(is_new ? switch_to(kStack + (next << 24), at("ret_from_fork"))
                         : switch_to(parked.at(next), at("g", 5)));
      running = next;
    } else if (choice < 100) {
      open.push_back({stack, place, true});
      interrupt(kTimer, place);
    } else if (choice < 530 || open.empty()) {
      open.push_back({stack - 8, place + 5, false});
      ASSERT_TRUE(choice % 2 == 0 ? call(place, at("f")) : call_indirectly(place, at("g")));
    } else if (open.back().is_interrupt) {
      ASSERT_TRUE(iret(open.back().resumes_at, open.back().stack));
      open.pop_back();
    } else if (choice < 980) {
      ASSERT_TRUE(ret(open.back().resumes_at));
      open.pop_back();
    } else {
      ASSERT_FALSE(ret(open.back().resumes_at + 1 + (random() % 64)));
      ++tampered;
    }
  }
  EXPECT_EQ(reports.size(), tampered);
  EXPECT_GT(tampered, 100U);
}

TEST_F(LinuxCfi, EndlessCallsKeepTheStateBoundedAndTheNewestFrames) {
  const std::size_t before = save().size();
  for (std::size_t depth = 0; depth < 5 * ShadowStack::kMostFrames; ++depth) {
    call_f();
  }
  EXPECT_LE(save().size(), before + (ShadowStack::kMostFrames * sizeof(sva::Frame)));
  for (std::size_t depth = 0; depth < ShadowStack::kMostFrames / 2; ++depth) {
    ASSERT_TRUE(return_to_main());
  }
}

TEST(ShadowStacks, DropParkedThreadsBeyondTheLimit) {
  constexpr std::size_t kDepth = ShadowStack::kMostFrames;
  constexpr std::size_t kThreads = ShadowStacks::kMostParkedFrames / kDepth;
  ShadowStacks stacks;
  for (std::uint64_t thread = 0; thread <= kThreads; ++thread) {
    stacks.park(std::vector(kDepth, sva::Frame{Virtual(thread), {}, {}}));
  }
  stacks.unpark(Virtual(0), stacks.of(0));
  EXPECT_TRUE(stacks.of(0).empty());
  stacks.unpark(Virtual(1), stacks.of(0));
  EXPECT_EQ(stacks.of(0).frames().size(), kDepth);
}

class FreeBsdCfi : public Scripted {
 protected:
  FreeBsdCfi() : Scripted(monitors::Os::kFreeBsd) { boot(); }
};

TEST_F(FreeBsdCfi, AThreadThatIsThrownAwayIsNotSwitchedBackTo) {
  call(at("f"), at("cpu_switch"));
  stack = kOtherStack - 8;
  EXPECT_TRUE(ret(at("fork_trampoline")));
  call(at("g"), at("handler"));
  enter("cpu_throw", {}, {}, {});
  stack = kStack - 8;
  EXPECT_TRUE(ret(at("f", 5)));
  call(at("f"), at("cpu_switch"));
  stack = kOtherStack - 8;
  EXPECT_FALSE(ret(at("g", 5)));
}

TEST_F(FreeBsdCfi, AThreadMayResumeOnceBeforeTheCpuThatItLeftHasSwitched) {
  call(at("g"), at("f"));
  call(at("f"), at("cpu_switch"));
  stack = kOtherStack - 8;
  call(at("cpu_switch", 9), at("handler"));

  hardware.current = 1;
  stack = kOtherStack - 0x800;
  call(at("g"), at("cpu_switch"));
  stack = kStack - 16;
  EXPECT_TRUE(ret(at("f", 5)));
  EXPECT_TRUE(ret(at("g", 5)));

  hardware.current = 0;
  stack = kOtherStack - 16;
  EXPECT_TRUE(ret(at("cpu_switch", 14)));
  EXPECT_TRUE(ret(at("fork_trampoline")));
  call(at("g"), at("cpu_switch"));
  stack = kStack - 16;
  EXPECT_FALSE(ret(at("f", 5)));
}

TEST_F(FreeBsdCfi, OnlyTheRoutinesThatSetAHandlerFaultIntoIt) {
  EXPECT_TRUE(resumes(kPageFault, at("copyin_smap_erms", 9), at("copy_fault")));
  EXPECT_FALSE(resumes(kPageFault, at("copyin_smap_erms", 9), at("g")));
  EXPECT_FALSE(resumes(kPageFault, at("copyin_nofault", 9), at("copy_fault")));
  EXPECT_TRUE(resumes(kProtectionFault, at("doreti_iret"), at("doreti_iret_fault"), 64));
  EXPECT_TRUE(resumes(kPageFault, at("futex_addl_smap", 9), at("futex_fault")));
  EXPECT_FALSE(resumes(kPageFault, at("futex_addl_smap", 9), at("copy_fault")));
}

TEST_F(FreeBsdCfi, EntryCodeIsReachedOnlyByThoseWhoRelayToIt) {
  const std::uint64_t stub = at("Xpage").value();
  poke(at("idt0"), std::array{(stub & 0xffff) | (stub >> 16 << 48), stub >> 32});
  EXPECT_TRUE(call_indirectly(at("vmx_call_isr", 9), at("Xpage")));
  EXPECT_FALSE(call_indirectly(at("vmx_call_isr", 9), at("calltrap")));
  EXPECT_FALSE(call_indirectly(at("f"), at("Xpage")));
  EXPECT_TRUE(jump_indirectly(at("dtrace_invop_start", 9), at("calltrap")));
  EXPECT_FALSE(jump_indirectly(at("dtrace_invop_start", 9), at("Xpage")));
  EXPECT_FALSE(jump_indirectly(at("f"), at("calltrap")));
}

TEST_F(FreeBsdCfi, DTraceSkipsOnlyTheInstructionThatFaulted) {
  for (const Virtual load : {at("dtrace_load64", 8), at("f", 8)}) {
    poke(load, std::to_array<std::uint8_t>({0x48, 0x8b, 0x07, 0x90}));  // mov (%rdi), %rax; nop
  }
  EXPECT_TRUE(resumes(kPageFault, at("dtrace_load64", 8), at("dtrace_load64", 11)));
  EXPECT_TRUE(resumes(kProtectionFault, at("dtrace_load64", 8), at("dtrace_load64", 11)));
  EXPECT_FALSE(resumes(kPageFault, at("dtrace_load64", 8), at("dtrace_load64", 12)));
  EXPECT_FALSE(resumes(kPageFault, at("dtrace_load64", 8), at("dtrace_load64", 11), 8));
  EXPECT_FALSE(resumes(kTimer, at("dtrace_load64", 8), at("dtrace_load64", 11)));
  EXPECT_FALSE(resumes(kPageFault, at("f", 8), at("f", 11)));
}

TEST_F(FreeBsdCfi, OnlyBhyveReturnsPastCallsThatItMadeWithinItself) {
  const auto fills_and_returns = [this](std::string_view function, Virtual target) {
    stack = kStack;
    call(at("main"), at(function));
    call(at(function, 4), at(function, 16));
    call(at(function, 16), at(function, 28));
    stack = kStack - 8;
    return ret(target);
  };
  EXPECT_TRUE(fills_and_returns("vmx_enter_guest", at("main", 5)));
  EXPECT_FALSE(fills_and_returns("vmx_enter_guest", at("g", 5)));
  EXPECT_FALSE(fills_and_returns("f", at("main", 5)));
  stack = kStack;
  call(at("main"), at("vmx_enter_guest"));
  call(at("vmx_enter_guest", 4), at("g"));
  stack = kStack - 8;
  EXPECT_FALSE(ret(at("main", 5))) << "g may not return for it";
}

// A FreeBSD module's last page of code may hold data too, and is then a region of its own.
TEST(FunctionTable, KnowsAFunctionThatBeganBeforeItsBytes) {
  constexpr Virtual kPage(0x2000);
  const monitors::FunctionTable table(
      {.first = kPage, .size = sva::kPageSize},
      {{.name = "earlier", .address = kPage - 0x40, .size = 0x20, .is_code = true},
       {.name = "across", .address = kPage - 0x20, .size = 0x40, .is_code = true}},
      [](const monitors::Symbol& symbol) { return monitors::Naming{.function = symbol.name}; });
  ASSERT_EQ(table.pieces().size(), 1U);
  EXPECT_EQ(table.piece_at(kPage + 4)->function, kPage - 0x20);
  EXPECT_EQ(table.piece_at(kPage - 4), nullptr);
}

TEST_F(FreeBsdCfi, LongjmpGoesOnlyToASetjmpInAnOpenFunction) {
  for (const Virtual site : {at("f", 8), at("g", 8)}) {
    poke(site, std::uint8_t{0xe8});
    poke(site + 1, static_cast<std::uint32_t>(at("setjmp") - (site + 5)));
  }
  call_f();
  call(at("f", 0x20), at("handler"));
  call(at("handler"), at("longjmp"));
  stack = kStack - 16;
  EXPECT_FALSE(ret(at("g", 13)));
  EXPECT_FALSE(ret(at("f", 14)));
  EXPECT_TRUE(ret(at("f", 13)));
  EXPECT_TRUE(return_to_main());
}

}  // namespace
}  // namespace policies
