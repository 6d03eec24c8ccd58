// The contracts of Processors that make a run repeatable, under both engines.
#include "cpu-model/processors.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <random>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

constexpr std::uint64_t kCode = TestMachine::kCode;
constexpr std::uint64_t kData = TestMachine::kData;

class Snapshot : public StateVisitor {
 public:
  bool loading() const override { return loading_; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    if (loading_) {
      std::copy_n(&saved_[next_], data.size(), data.begin());
      next_ += data.size();
    } else {
      saved_.insert(saved_.end(), data.begin(), data.end());
    }
  }
  void rewind() { loading_ = true; }

 private:
  std::vector<std::byte> saved_;
  std::size_t next_ = 0;
  bool loading_ = false;
};

// Loops, calls, REP strings, vector registers, the TSC and many pages.
Bytes busy_program() {
  return GUEST_CODE(R"(
    mov $300, %r8d
 1: call 2f
    mov %r8, %rdi
    shl $11, %rdi
    add $0x200000, %rdi
    mov $0x200003, %esi
    mov %r8, %rcx
    rep movsb
    rdtsc
    add %eax, 0x200008
    movd %eax, %xmm1
    paddd %xmm1, %xmm0
    dec %r8d
    jnz 1b
    hlt
 2: mov $20, %ecx
 3: imul $33, %rbx, %rbx
    adc %rcx, %rbx
    mov %rbx, 0x200000(,%rcx,8)
    loop 3b
    ret
  )");
}

struct Outcome {
  std::map<std::string, Bytes> state;
  Bytes memory;
};

Outcome outcome_of(TestMachine& machine) {
  return {machine.state(), machine.load(0, TestMachine::kMemorySize)};
}

void expect_same(TestMachine& machine, const Outcome& expected) {
  const Outcome outcome = outcome_of(machine);
  for (const auto& [name, bytes] : expected.state) EXPECT_EQ(outcome.state.at(name), bytes) << name;
  const auto differing = std::ranges::mismatch(outcome.memory, expected.memory).in1;
  EXPECT_EQ(differing - outcome.memory.begin(), TestMachine::kMemorySize) << "memory differs";
}

Outcome interpreted_straight_through() {
  TestMachine machine(eager(Engine::kInterpreter));
  machine.store(kCode, busy_program());
  machine.start(kCode);
  EXPECT_TRUE(machine.run());
  EXPECT_EQ(machine.fault_vector(), std::nullopt);
  return outcome_of(machine);
}

class EachEngine : public testing::TestWithParam<Way> {
 protected:
  static void expect_compiled_code_ran(TestMachine& machine) {
    EXPECT_EQ(machine.processors().statistics().compiled_steps > 0,
              GetParam() != Way::kInterpreted);
  }
};

INSTANTIATE_TEST_SUITE_P(Processors, EachEngine,
                         testing::Values(Way::kInterpreted, Way::kStitched, Way::kInRegions,
                                         Way::kInLockstep));

TEST_P(EachEngine, CountsInstructionsIterationsAndFaultsAsOneStepEach) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE(R"(
    mov $100, %edx
 1: mov $0x200ff0, %edi
    mov $50, %ecx
    rep stosb
    rep stosb  # none left
    dec %edx
    jnz 1b
    ud2
  )"));
  machine.start(kCode);
  const Steps start = machine.processors().position();
  ASSERT_TRUE(machine.run());
  const Steps fault_and_halt = 2;
  EXPECT_EQ(machine.processors().position() - start, 1 + (100 * 55) + fault_and_halt);
  expect_compiled_code_ran(machine);
}

TEST_P(EachEngine, WhereRunsAreCutMakesNoDifference) {
  const Outcome expected = interpreted_straight_through();
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, busy_program());
  machine.start(kCode);
  std::mt19937 random(1);
  for (bool halted = false; !halted;) {
    const Steps steps = 1 + (random() % 400);
    const Steps limit = machine.processors().position() + steps;
    halted = machine.run(steps);
    ASSERT_TRUE(halted || machine.processors().position() == limit);
    if (random() % 4 == 0) machine.processors().revoke_direct_access(Physical(0), ~0U);
  }
  expect_same(machine, expected);
  expect_compiled_code_ran(machine);
}

TEST_P(EachEngine, SavingAndLoadingEqualsRunningStraight) {
  const Outcome expected = interpreted_straight_through();
  for (const Steps saved_at : {150, 20'011}) {
    Snapshot snapshot;
    Bytes memory;
    {
      TestMachine first(eager(GetParam()));
      first.store(kCode, busy_program());
      first.start(kCode);
      ASSERT_FALSE(first.run(saved_at));
      first.processors().visit(snapshot);
      memory = first.load(0, TestMachine::kMemorySize);
    }
    TestMachine second(eager(GetParam()));
    second.store(0, memory);
    snapshot.rewind();
    second.processors().visit(snapshot);
    ASSERT_TRUE(second.run());
    expect_same(second, expected);
  }
}

TEST_P(EachEngine, AWatchSeesEveryWriteWithItsExactPlaceAndMayDropIt) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE(R"(
 1: incq 0x200010
    jmp 1b
  )"));
  machine.start(kCode);
  machine.run(1000);
  expect_compiled_code_ran(machine);

  const Steps start = machine.processors().position();
  Steps writes = 0;
  machine.watched = [](Physical frame, Access access) {
    return frame == Physical(kData) && access == Access::kWrite;
  };
  machine.on_write = [&](const Requester& who, Physical address) {
    EXPECT_EQ(who.address, Virtual(kData + 0x10));
    EXPECT_EQ(address, Physical(kData + 0x10));
    EXPECT_EQ(machine.registers().rip, Virtual(kCode));
    EXPECT_EQ(machine.processors().position(), start + (2 * writes++));
    return false;
  };
  machine.processors().revoke_direct_access(Physical(kData), kPageSize);
  machine.run(1000);
  EXPECT_EQ(writes, 500);
  EXPECT_EQ(machine.load64(kData + 0x10), 500);
}

TEST_P(EachEngine, ALoweredLimitStopsRightAfterTheStepInProgress) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE(R"(
    mov $0x200000, %edi
 1: mov %eax, (%rdi)
    add $16, %edi
    jmp 1b
  )"));
  machine.watched = [](Physical frame, Access) { return frame == Physical(kData + kPageSize); };
  machine.on_write = [&](const Requester& who, Physical) {
    if (who.kind == Requester::Kind::kInstruction && who.address >= Virtual(kData + kPageSize)) {
      machine.processors().lower_limit(0);
    }
    return true;
  };
  machine.start(kCode);
  const Steps start = machine.processors().position();
  EXPECT_FALSE(machine.run());
  EXPECT_EQ(machine.processors().position() - start, 1 + (256 * 3) + 1);
}

TEST_P(EachEngine, CodeWhereThereIsNoMemoryIsAnInvalidInstruction) {
  TestMachine machine(eager(GetParam()));
  machine.store64(TestMachine::page_table_entry_of(kData), 0x40000000 | 1);
  machine.store(kCode, GUEST_CODE("mov $0x200000, %eax; jmp *%rax"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.fault_vector(), 6);
}

TEST_P(EachEngine, LoadingAfterATripleFaultForgetsIt) {
  TestMachine machine(eager(GetParam()));
  machine.store(kCode, GUEST_CODE("cmpb $0, 0x200000; je 1f; lidt 0x200010; 1: mov 0x900000, %al"));
  machine.start(kCode);
  Snapshot snapshot;
  machine.processors().visit(snapshot);
  machine.store(kData, Bytes{1});
  EXPECT_THROW(machine.run(), std::runtime_error);

  machine.store(kData, Bytes{0});
  snapshot.rewind();
  machine.processors().visit(snapshot);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.fault_vector(), 14);
}

TEST_P(EachEngine, AFaultThatRaisesItselfEndsTheRun) {
  constexpr std::uint64_t kGdt = kData;
  constexpr std::uint64_t kIdt = kData + 0x100;
  TestMachine machine(eager(GetParam()));
  machine.store64(kGdt + 0x20, 0x00cff3000000ffff);      // user data
  machine.store64(kGdt + 0x28, 0x00cffb000000ffff);      // 32-bit user code
  machine.store64(kIdt + (17 * 8), 0x0010ee00002b0000);  // #AC is handled in ring 3
  machine.store64(kData + 0x80, (kIdt << 16) | 0xff);
  machine.store(kCode, GUEST_CODE(R"(
    .code32
 0: mov $0x40011, %eax  # alignment checking
    mov %eax, %cr0
    lidt 0x200080
    mov $0x300000, %esp
    push $0x23; push $0x2ffff1; push $0x40002; push $0x2b; push $0x100000 + (1f - 0b)
    iret
 1: push %eax
    .code64
  )"));
  machine.processors().start_at(
      {.entry = Physical(kCode), .gdt = Physical(kGdt), .gdt_limit = 0x2f});
  EXPECT_THAT([&] { machine.run(); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("without end")));
}

TEST(Processors, CodeThatRewritesItselfAtEveryStepKeepsMemoryBounded) {
  const auto heap = [] { return static_cast<std::int64_t>(mallinfo2().uordblks); };
  TestMachine machine(eager(Engine::kInterpreter));
  machine.store(kCode, GUEST_CODE(R"(
    lea 2f(%rip), %rdi
    mov (%rdi), %al
 1: .rept 60
    mov %al, (%rdi)
    .endr
 2: jmp 1b
  )"));
  machine.start(kCode);
  const std::int64_t before = heap();
  machine.run(100'000);
  EXPECT_LT(heap() - before, 30 << 20);
}

TEST(Processors, AModelHasItsInstructionsWhicheverModelCameBefore) {
  for (const std::string& model :
       {std::string("haswell"), std::string("broadwell"), std::string("skylake")}) {
    TestMachine machine(eager(Engine::kInterpreter), model);
    machine.store(kCode, GUEST_CODE("adcx %rax, %rbx; hlt"));
    machine.start(kCode);
    ASSERT_TRUE(machine.run());
    EXPECT_EQ(machine.fault_vector().has_value(), model == "haswell") << model;
  }
}

}  // namespace
}  // namespace cpu::test
