// mmu's rules on writes, against a miniature kernel that can do what a real one would not.
#include <random>

#include "tests/policies/mmu_fixture.h"

namespace policies {
namespace {

using Road = cpu::Requester::Kind;

TEST_F(Mmu, ProtectsWholeFramesFromTheEndOfBoot) {
  set_system_call_entry();
  EXPECT_TRUE(store_at(kHandler));
  EXPECT_TRUE(store_at(kReadOnly));
  set_system_state(3);
  for (const std::uint64_t offset : {0U, +kCodeEnd, kFreedGap - 1, +kReadOnly, kReadOnlyEnd - 1}) {
    EXPECT_FALSE(store_at(offset)) << offset;
  }
  for (const std::uint64_t offset : {~0UL, 0UL + kFreedGap, kReadOnly - 1UL, 0UL + kReadOnlyEnd}) {
    EXPECT_TRUE(store_at(offset)) << offset;
  }
  EXPECT_EQ(monitor->finish().violations, 5U);
}

TEST_F(Mmu, ClosesEveryRoad) {
  boot();
  for (const Road road :
       {Road::kInstruction, Road::kPageWalk, Road::kCpuStructure, Road::kDevice}) {
    hardware->execute(at(static_cast<unsigned>(road)));
    EXPECT_FALSE(store({.kind = road}, frame(kHandler), 8));
    EXPECT_EQ(sink.rows.back().rule, "code-write");
    EXPECT_FALSE(store({.kind = road}, frame(kReadOnly), 1));
    EXPECT_EQ(sink.rows.back().rule, "rodata-write");
  }
  EXPECT_EQ(sink.rows.size(), 8U);
  EXPECT_EQ(sink.rows.back().detail, "write of ff to __start_rodata+0x0 by a device");
}

TEST_F(Mmu, RecordsWhoWroteWhatWhere) {
  boot();
  hardware->current = 1;
  hardware->execute(kModuleInit + 0x22);
  EXPECT_FALSE(store(sva::Virtual(0x7ff2), frame(kHandler + 2), 2));

  const monitors::Violation& row = sink.rows.at(0);
  EXPECT_EQ(row.instruction, hardware->steps);
  EXPECT_EQ(row.cpu, 1U);
  EXPECT_EQ(row.policy, "mmu");
  EXPECT_EQ(row.rip.value(), (kModuleInit + 0x22).value());
  EXPECT_EQ(row.symbol, "setup+0x12 [driver]");
  EXPECT_EQ(row.pid, kPid);
  EXPECT_EQ(row.process, "insmod");
  EXPECT_EQ(row.address, cpu::Virtual(0x7ff2));
  EXPECT_EQ(row.physical, cpu::Physical(frame(kHandler + 2).value()));
  EXPECT_EQ(row.detail, "write of ff ff to handler+0x2 through an alias");
}

TEST_F(Mmu, NamesTheSystemCallWhoseEntryIsWritten) {
  boot();
  EXPECT_FALSE(store_at(kSystemCalls + 17));
  EXPECT_FALSE(store_at(kSystemCalls + 24));
  EXPECT_THAT(rules(), ElementsAre("syscall-table", "rodata-write"));
  EXPECT_THAT(sink.rows[0].detail, HasSubstr("system call 2"));
}

TEST_F(Mmu, KeepsTheGates) {
  boot();
  EXPECT_TRUE(store_bytes(frame(kInterruptTable), {0}));  // changes nothing
  EXPECT_FALSE(store_at(kInterruptTable + (16 * 14) + 6));
  EXPECT_THAT(rules(), ElementsAre("idt"));
  EXPECT_THAT(sink.rows[0].detail, HasSubstr("vector 14"));
}

TEST(MmuArming, SaysWhichRulesItLacksAndKeepsTheRest) {
  FakeLinux guest({.policies = {find("mmu").value()}}, {.without_symbol = "__text_poke"});
  guest.boot();
  const monitors::PolicyStatus status = guest.monitor->finish().policies.at(0);
  std::vector<std::string> rules;
  for (const auto& [rule, why] : status.unarmed_rules) {
    rules.push_back(rule);
    EXPECT_THAT(why, HasSubstr("no symbol __text_poke"));
  }
  EXPECT_THAT(rules, ElementsAre("code-write", "remap", "foreign-code", "user-code"));
  EXPECT_FALSE(guest.store(FakeLinux::at(kReadOnly), FakeLinux::frame(kReadOnly)));
}

class MmuPatching : public Mmu {
 protected:
  MmuPatching() { boot(); }
};

TEST_F(MmuPatching, LetsEachSiteTakeItsOwnFormsOnly) {
  EXPECT_TRUE(replace(at(kJumpLabel), {0xeb, kJumpTarget - kJumpLabel - 2}));
  EXPECT_TRUE(replace(at(kJumpLabel), {0x66, 0x90}));
  EXPECT_TRUE(replace(at(kTracedCall), branch(kCall, at(kTracedCall), at(kHandler))));
  EXPECT_TRUE(replace(at(kTracedCall), kNop));
  EXPECT_TRUE(replace(at(kStaticCall), branch(kCall, at(kStaticCall), kModuleCode + 0x40)));
  EXPECT_TRUE(replace(at(kStaticCall), {0x2e, 0x2e, 0x2e, 0x31, 0xc0}));
  EXPECT_TRUE(replace(at(kTailCall), branch(kJump, at(kTailCall), at(kHandler))));
  EXPECT_TRUE(replace(at(kTailCall), {0xc3, 0xcc, 0xcc, 0xcc, 0xcc}));
  EXPECT_THAT(rules(), IsEmpty());

  EXPECT_FALSE(patch(at(kJumpLabel), {0xeb, kJumpTarget - kJumpLabel - 3}));
  EXPECT_FALSE(patch(at(kTracedCall), branch(kJump, at(kTracedCall), at(kHandler))));
  EXPECT_FALSE(patch(at(kTracedCall), branch(kCall, at(kTracedCall), at(kHandler + 1))));
  EXPECT_FALSE(patch(at(kStaticCall), branch(kCall, at(kStaticCall), at(kStack))));
  EXPECT_FALSE(patch(at(kTailCall), branch(kCall, at(kTailCall), at(kHandler))));
  EXPECT_FALSE(patch(at(kMove), branch(kCall, at(kMove), at(kHandler))));
}

TEST_F(MmuPatching, VetsTheStepsUnderABreakpointToo) {
  EXPECT_TRUE(patch(at(kTracedCall), {kInt3}));
  EXPECT_FALSE(patch(at(kTracedCall + 1), {1, 2, 3, 4}));
  EXPECT_FALSE(patch(at(kTracedCall), {0xb8}));
  EXPECT_FALSE(patch(at(kTracedCall + 1), {kInt3}));
}

TEST_F(MmuPatching, AllowsABreakpointOnlyOnAnInstructionAndOnlyItsOwnByteBack) {
  EXPECT_FALSE(patch(at(kMove + 1), {kInt3}));
  EXPECT_TRUE(patch(at(kMove), {kInt3}));
  EXPECT_FALSE(patch(at(kMove + 1), {kInt3}));
  EXPECT_TRUE(patch(at(kJumpTarget), {kInt3}));
  EXPECT_FALSE(patch(at(kMove), {0xb9}));
  load_monitor(save_monitor());
  EXPECT_TRUE(patch(at(kMove), {0xb8}));
}

TEST_F(MmuPatching, AllowsOnlyTheKernelsOwnCallCounterInThePaddingBeforeAnEntry) {
  const auto counter_before = [](std::uint32_t entry, std::uint8_t shift = 5) {
    Code code = {0x65, 0x48, 0xc1, 0x3d, 0, 0, 0, 0, shift};
    const std::uint32_t distance = kDepthCounter + 9 + 0x40 - entry;
    std::memcpy(&code[4], &distance, sizeof distance);
    return code;
  };
  const Code call_of_counter = branch(kCall, at(kStaticCall), at(kFunction - 9));
  EXPECT_FALSE(patch(at(kFunction - 9), counter_before(kFunction))) << "over other code";
  std::array<std::uint8_t, 16> padding = {};
  padding.fill(0x90);
  hardware->poke(frame(kFunction - padding.size()), padding);
  EXPECT_FALSE(replace(at(kStaticCall), call_of_counter)) << "before it is there";
  EXPECT_FALSE(patch(at(kFunction - 10), counter_before(kFunction - 1)));
  EXPECT_FALSE(patch(at(kFunction - 9), counter_before(kFunction + 8))) << "of another variable";
  EXPECT_FALSE(patch(at(kFunction - 9), counter_before(kFunction, 6)));
  EXPECT_TRUE(patch(at(kFunction - 9), counter_before(kFunction)));
  EXPECT_TRUE(replace(at(kStaticCall), call_of_counter));
}

TEST_F(MmuPatching, AllowsLockButNeverTakesItAway) {
  EXPECT_TRUE(patch(at(kLockPrefix), {0xf0}));
  EXPECT_FALSE(patch(at(kLockPrefix), {0x3e}));
}

TEST_F(MmuPatching, AllowsADetourToGeneratedCodeOnly) {
  generate(kPrepareKprobe);
  const std::vector<std::uint8_t> original = {0xb8, 1, 0, 0, 0};
  EXPECT_FALSE(replace(at(kMove), branch(kJump, at(kMove), at(kHandler))));
  EXPECT_FALSE(patch(at(kMove), {kJump}));
  EXPECT_TRUE(replace(at(kMove), branch(kJump, at(kMove), kGenerated + 0x20)));
  EXPECT_FALSE(patch(at(kMove), {original[0]}));  // would make a new constant of the distance
  EXPECT_FALSE(replace(at(kMove), {0xb8, 2, 0, 0, 0}));
  EXPECT_TRUE(replace(at(kMove), original));
}

TEST_F(MmuPatching, AChangeThatIsAskedForButNotMadeOpensNothing) {
  generate(kPrepareKprobe);
  const Code jump = branch(kJump, at(kMove), kGenerated + 0x20);
  EXPECT_TRUE(patch(at(kMove), {kInt3}) && patch(at(kMove + 1), {jump.begin() + 1, jump.end()}));
  call_text_poke(at(kMove + 1), {1, 0, 0, 0});
  EXPECT_FALSE(patch(at(kMove), {0xb8}));

  call_text_poke(at(kStaticCall), branch(kCall, at(kStaticCall), at(kHandler)));
  EXPECT_FALSE(store_bytes(frame(kStaticCall + 2), {0xff}));
}

TEST_F(MmuPatching, OpensOnlyTheBytesAskedForAndOnlyToInstructions) {
  call_text_poke(at(kMove), {kInt3});
  EXPECT_FALSE(store_bytes(frame(kMove), {0x90}));
  EXPECT_FALSE(store_bytes(frame(kJumpTarget), {kInt3}));
  const std::byte breakpoint{kInt3};
  hardware->memory().write({.kind = Road::kDevice}, cpu::Physical(frame(kMove).value()),
                           {&breakpoint, 1});
  EXPECT_EQ(hardware->peek<std::uint8_t>(frame(kMove)), 0xb8);
  load_monitor(save_monitor());
  EXPECT_TRUE(store_bytes(frame(kMove), {kInt3}));
  EXPECT_FALSE(patch(at(kReadOnly), {kInt3}));
}

TEST_F(Mmu, LetsAPatchThatBeganDuringBootFinish) {
  set_system_call_entry();
  set_system_state(1);
  call_text_poke(at(kMove), {kInt3});
  set_system_state(3);
  EXPECT_TRUE(store_bytes(frame(kMove), {kInt3}));
}

TEST_F(MmuPatching, NoRandomRequestsChangeAnOrdinaryInstruction) {
  std::mt19937_64 random(5);
  const std::array<std::uint8_t, 8> likely = {kInt3, kInt3, kJump, kCall, 0x90, 0xb8, 0, 0xff};
  unsigned allowed = 0;
  for (unsigned round = 0; round < 20'000; ++round) {
    std::vector<std::uint8_t> bytes(random() % 2 == 0 ? 1 : 1 + (random() % 9));
    for (std::uint8_t& byte : bytes) {
      byte = random() % 4 == 0 ? static_cast<std::uint8_t>(random()) : likely.at(random() % 8);
    }
    allowed += patch(at(kFunction + (random() % 25)), bytes) ? 1 : 0;
    ASSERT_THAT(hardware->peek<std::uint8_t>(frame(kMove)), AnyOf(0xb8, kInt3));
    ASSERT_EQ(hardware->peek<std::uint32_t>(frame(kMove + 1)), 1U);
  }
  EXPECT_GT(allowed, 0U);
}

TEST_F(MmuPatching, GeneratedCodeIsWrittenOnlyDuringACallOnItsOwnRoad) {
  generate(kCompileBpf);
  EXPECT_FALSE(store(kGenerated, kGeneratedFrame));
  call(kPrepareKprobe, {});
  EXPECT_FALSE(store(kGenerated, kGeneratedFrame));
  return_to();

  call(kCompileBpf, {});
  load_monitor(save_monitor());
  EXPECT_TRUE(store_bytes(kGeneratedFrame + 8, kNop));
  EXPECT_FALSE(store_at(kHandler));
  hardware->current = 1;
  hardware->cpu().general[cpu::kRsp] = at(kStack - 0x5000).value();
  EXPECT_FALSE(store(kGenerated, kGeneratedFrame));
  hardware->current = 0;
  return_to();
  EXPECT_FALSE(store(kGenerated, kGeneratedFrame));

  EXPECT_TRUE(replace(kGenerated + 8, branch(kJump, kGenerated + 8, kGenerated + 0x40)));
  EXPECT_FALSE(replace(kGenerated + 8, branch(kJump, kGenerated + 8, at(kHandler + 1))));
  EXPECT_FALSE(patch(kGenerated + 0x20, {kInt3}));
}

TEST_F(MmuPatching, GuardsAModuleUntilItIsFreed) {
  EXPECT_FALSE(store(kModuleCode, kModuleFrames));
  EXPECT_FALSE(store(kModuleCode + 0x1000, kModuleFrames + 0x1000));
  EXPECT_THAT(rules(), ElementsAre("code-write", "rodata-write"));
  const auto loaded = save_monitor();
  free(kModuleCode);
  EXPECT_TRUE(store(kModuleCode, kModuleFrames));
  EXPECT_TRUE(store(kModuleCode + 0x1000, kModuleFrames + 0x1000));
  EXPECT_FALSE(store(kModuleInit, kModuleFrames + 0x2000));
  load_monitor(loaded);
  EXPECT_FALSE(store(kModuleCode, kModuleFrames));
}

TEST_F(MmuPatching, AForgedModuleCannotTakeTheImageWithItWhenFreed) {
  free(kModuleCode);
  hardware->map(frame(kKernelRoot), kModuleCode, frame(kHandler).page());
  announce_module(kLoader);
  free(kModuleCode);
  free(sva::Virtual());
  free(at(0));
  EXPECT_FALSE(store_at(kHandler));
}

}  // namespace
}  // namespace policies
