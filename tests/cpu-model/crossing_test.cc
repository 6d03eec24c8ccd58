// Crossing probes, replaced registers, and frames that an owner alone reaches directly.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <vector>

#include "cpu-model/core/fast_tlb.h"
#include "cpu-model/user_fetch_probe.h"
#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

constexpr std::uint64_t kCode = TestMachine::kCode;
constexpr std::uint64_t kData = TestMachine::kData;

struct Crossings : testing::TestWithParam<Way> {};

TEST_P(Crossings, AFaultIsShownBeforeItsHandlerRunsAndMayLoseItsRegisters) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE("mov $7, %ebx; movq %rbx, %xmm3; ud2"));
  machine.start(kCode, Privilege::kUser);
  Processors& processors = machine.processors();
  std::vector<Crossing> entries;
  processors.add_crossing_probe([&](const Crossing& crossing) {
    if (crossing.kind == Crossing::Kind::kToUser) return;
    entries.push_back(crossing);
    const VectorState before = processors.vector_state();
    EXPECT_NE(before, VectorState{});
    ThreadRegisters registers = {};
    VectorState vectors = {};
    processors.save_thread(registers, vectors);
    EXPECT_EQ(vectors, before);
    EXPECT_EQ(processors.vector_state(), VectorState{});
    EXPECT_EQ(std::exchange(registers.general[kRbx], 0), 7);
    processors.load_thread(registers, vectors);
    EXPECT_EQ(processors.vector_state(), before);
    processors.load_thread(registers, {});
  });
  EXPECT_TRUE(machine.run());
  ASSERT_EQ(entries.size(), 1);
  EXPECT_EQ(entries[0].kind, Crossing::Kind::kInterrupt);
  EXPECT_EQ(entries[0].code, Virtual(kCode + 10));
  EXPECT_EQ(machine.registers().general[kRbx], 0);
  EXPECT_EQ(processors.other_registers(0).vectors[3][0], std::byte{0});
  EXPECT_EQ(processors.other_registers(0).mxcsr, 0x1f80);
}

TEST_P(Crossings, AProbeThatMovesRipReplacesItsInstruction) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE("mov $100, %esi; 1: cpuid; dec %esi; jnz 1b; hlt"));
  machine.start(kCode);
  const auto count = [](void* state, const ProbeEvent* event) {
    Processors& processors = *static_cast<Processors*>(state);
    Registers registers = processors.registers(0);
    ++registers.general[kRbx];
    registers.rip = Virtual(event->next);
    processors.set_registers(registers);
    return Verdict::kAllow;
  };
  machine.processors().add_probe({.filter = {.instruction_class = InstructionClass::kCpuid},
                                  .function = count,
                                  .state = &machine.processors()});
  EXPECT_TRUE(machine.run());
  EXPECT_EQ(machine.registers().general[kRbx], 100);
}

TEST_P(Crossings, WhatAnOwnerIsGrantedNobodyElseCanUse) {
  struct Machine final : TestMachine {
    using TestMachine::TestMachine;
    std::byte* direct_for_owner(Physical frame, Access access) override {
      const auto watch = std::exchange(watched, nullptr);
      std::byte* host = direct(frame, access);
      watched = watch;
      return host;
    }
  } machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE("1: mov %rax, 0x200000; jmp 1b"));
  machine.watched = [](Physical frame, Access) { return frame == Physical(kData); };
  int seen = 0;
  machine.on_write = [&](const Requester&, Physical address) {
    seen += address == Physical(kData) ? 1 : 0;
    return true;
  };
  machine.processors().add_mapping_probe([](MappingUse& use) {
    use.is_owned = true;
    return Verdict::kAllow;
  });
  machine.start(kCode, Privilege::kUser);
  machine.run(100);
  for (const auto& [owner, slow_writes] :
       {std::pair{Owner{1}, 1}, {Owner::kNobody, 50}, {Owner{1}, 0}}) {
    seen = 0;
    machine.processors().set_owner(0, owner);
    machine.run(100);
    EXPECT_EQ(seen, slow_writes);
  }
}

TEST_P(Crossings, ASettledUseIsShownAgainOnlyAfterAnotherUseOrARecheck) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE(R"(
      mov $30, %ecx
   1: mov %ecx, 0x200000; dec %ecx; jnz 1b
      mov 0x201000, %eax
   2: mov %ecx, 0x200000; jmp 2b)"));
  machine.watched = [](Physical frame, Access /*access*/) { return frame == Physical(kData); };
  bool settles = true;
  int shown = 0;
  machine.processors().add_mapping_probe([&](MappingUse& use) {
    if (use.frame != Physical(kData)) return Verdict::kAllow;
    ++shown;
    use.is_settled = settles;
    return Verdict::kAllow;
  });
  const auto shown_in = [&](Steps steps) {
    machine.run(steps);
    return std::exchange(shown, 0);
  };
  machine.start(kCode);
  EXPECT_EQ(shown_in(1 + (30 * 3)), 1);
  EXPECT_EQ(shown_in(1 + 100), 1);
  EXPECT_EQ(shown_in(100), 0);
  settles = false;
  machine.processors().recheck_mappings(Physical(kData), kPageSize, Privilege::kUser);
  EXPECT_EQ(shown_in(100), 50);
}

TEST_P(Crossings, AFrameThatOneProbePutsInPlaceIsShownToTheOthers) {
  static constexpr Physical kOther(kData + kPageSize);
  for (const Verdict on_other : {Verdict::kAllow, Verdict::kFault}) {
    TestMachine machine(eager(GetParam()));
    machine.store(kCode, GUEST_CODE("mov 0x200000, %bl; ud2"));
    machine.store(kOther.value(), GUEST_CODE(".byte 7"));
    machine.start(kCode, Privilege::kUser);
    machine.processors().add_mapping_probe(
        [&](const MappingUse& use) { return use.frame == kOther ? on_other : Verdict::kAllow; });
    machine.processors().add_mapping_probe([](MappingUse& use) {
      if (use.frame != Physical(kData)) return Verdict::kAllow;
      use.frame = kOther;
      return Verdict::kSkip;
    });
    EXPECT_TRUE(machine.run());
    EXPECT_EQ(machine.registers().general[kRbx], on_other == Verdict::kAllow ? 7 : 0);
  }
}

TEST_P(Crossings, AFrameThatAProbeOfFetchesAllowsIsNotShownUnlessThereIsAnother) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE("1: jmp 1b"));
  machine.start(kCode, Privilege::kUser);
  std::vector<bool> allowed;
  int shown = 0;
  const auto count = [&](const MappingUse& /*use*/) {
    ++shown;
    return Verdict::kAllow;
  };
  const auto shown_after_recheck = [&] {
    machine.processors().recheck_mappings(Physical(kCode), kPageSize, Privilege::kUser);
    machine.run(100);
    return std::exchange(shown, 0);
  };
  machine.processors().add_mapping_probe(UserFetchProbe{count, &allowed});
  EXPECT_EQ(shown_after_recheck(), 1);
  allowed.resize((kCode / kPageSize) + 1);
  EXPECT_EQ(shown_after_recheck(), 1);
  allowed.back() = true;
  EXPECT_EQ(shown_after_recheck(), 0);
  machine.processors().add_mapping_probe(UserFetchProbe{count});
  EXPECT_EQ(shown_after_recheck(), 2);
}

INSTANTIATE_TEST_SUITE_P(Engines, Crossings,
                         testing::Values(Way::kInterpreted, Way::kStitched, Way::kInRegions));

TEST(FastViewProperty, RevokesExactlyTheEntriesOfItsFrames) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto view = std::make_unique<FastView>();
  std::map<Virtual, Physical> held;
  for (int round = 0; round < 20'000; ++round) {
    const Virtual page(random() % 16 * kPageSize);
    // Frames that are 16 MiB apart share a chain.
    const Physical frame(((random() % 3) << 24) + (random() % 3 * kPageSize));
    const std::uint64_t size = (1 + (random() % 2)) * kPageSize;
    if (const unsigned choice = random() % 64; choice == 0) {
      view->clear();
      held.clear();
    } else if (choice < 16) {
      view->revoke(frame, size, /*writes_only=*/false);
      std::erase_if(held, [&](const auto& entry) { return entry.second - frame < size; });
    } else {
      view->allow(Access::kFetch, page, frame, nullptr);
      held[page] = frame;
    }
    for (Virtual each; each < Virtual(16 * kPageSize); each = each + kPageSize) {
      ASSERT_EQ(view->allows(Access::kFetch, each, 1), held.contains(each));
    }
  }
}

}  // namespace
}  // namespace cpu::test
