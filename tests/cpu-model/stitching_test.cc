// How stitched blocks are joined, and stay so while code and probes change.
#include <gtest/gtest.h>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

constexpr std::uint64_t kCode = TestMachine::kCode;
constexpr std::uint64_t kSecondPage = 0x181000;

// The function's first instruction adds a constant, which lies in the second page.
void store_straddling_function(TestMachine& machine) {
  machine.store(kSecondPage - 2, GUEST_CODE("add $0x1001, %rax; ret"));
  machine.store(0x310000, GUEST_CODE(".long 0x2002; ret"));
  machine.store64(TestMachine::kData, TestMachine::page_table_entry_of(kSecondPage));
}

TEST(Stitching, AnInstructionThatStraddlesTwoPagesIsCompiled) {
  TestMachine machine(eager(Way::kStitched));
  store_straddling_function(machine);
  machine.store(kCode, GUEST_CODE(R"(
      mov $1000, %ecx; mov $0x180ffe, %edx
   1: call *%rdx; dec %ecx; jnz 1b; hlt)"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.registers().general[kRax], 1000 * 0x1001);
  EXPECT_GE(machine.processors().statistics().compiled_steps, 990 * 5);
}

TEST(Stitching, SuchAnInstructionFollowsItsSecondPage) {
  const auto state_after = [](Way way) {
    TestMachine machine(eager(way));
    store_straddling_function(machine);
    // The page is moved and at once fetched from, so that the fast path has its new frame. Then it
    // is written to, and at last unmapped.
    machine.store(kCode, GUEST_CODE(R"(
      mov $0x180ffe, %edx; mov $0x181000, %esi; lea 4(%rsi), %rdi; mov 0x200000, %r13
      call 1f
      movq $0x310007, (%r13); invlpg (%rsi); call *%rdi; call 1f
      movl $0x4004, (%rsi); call 1f
      movq $0, (%r13); invlpg (%rsi); call 1f
   1: mov $10, %ecx
   2: call *%rdx; dec %ecx; jnz 2b; ret)"));
    machine.start(kCode);
    EXPECT_TRUE(machine.run());
    EXPECT_EQ(machine.registers().general[kRax], 10 * (0x1001 + 0x2002 + 0x4004));
    EXPECT_EQ(machine.fault_vector(), 14);
    return machine.state();
  };
  EXPECT_TRUE(state_after(Way::kStitched) == state_after(Way::kInterpreted));
}

TEST(Stitching, AJumpStaysLinkedHoweverOftenItsTargetIsPatched) {
  TestMachine machine(eager(Way::kStitched));
  machine.store(0x180000, GUEST_CODE("add $0, %al; ret"));
  machine.store(kCode, GUEST_CODE(R"(
   0: mov $40, %r15d
   1: incb 0x180001; mov $1001, %ecx
   2: call 0b + 0x80000; dec %ecx; jnz 2b
      dec %r15d; jnz 1b; hlt)"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.registers().general[kRax], 1001 * (40 * 41 / 2) % 256);
  EXPECT_LT(machine.processors().statistics().unlinked_jumps, 200);
}

TEST(Stitching, AJumpToAPageThatMovedManyTimesIsLinkedOnceItRests) {
  TestMachine machine(eager(Way::kStitched));
  machine.store(0x310000, GUEST_CODE("inc %rax; ret"));
  machine.store(0x311000, GUEST_CODE("inc %rbx; ret"));
  machine.store64(TestMachine::kData, TestMachine::page_table_entry_of(0x180000));
  machine.store(kCode, GUEST_CODE(R"(
   0: mov 0x200000, %r13; movq $0x310007, (%r13); mov $30, %r15d
   1: mov $10, %ecx; call 3f; dec %r15d; jnz 1b
      mov $10000, %ecx; call 3f; mov $10000, %ecx; call 3f; hlt
   3: xorq $0x1000, (%r13); invlpg 0x180000
   2: call 0b + 0x80000; dec %ecx; jnz 2b; ret)"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.registers().general[kRax], 10150);
  EXPECT_EQ(machine.registers().general[kRbx], 10150);
  EXPECT_LT(machine.processors().statistics().unlinked_jumps, 1000);
}

TEST(Stitching, AProbeOnAnAddressCostsOnlyTheBlockThatHasIt) {
  TestMachine machine(eager(Way::kStitched));
  // The same function is at one offset of two pages.
  const Bytes function = GUEST_CODE("nop; jmp 1f; 1: .rept 20; nop; .endr; ret");
  machine.store(0x180000, function);
  machine.store(0x190000, function);
  machine.store(kCode, GUEST_CODE("0: call 0b + 0x80000; call 0b + 0x90000; jmp 0b"));
  machine.start(kCode);
  constexpr Steps kRound = 3 + (2 * 23);
  machine.run(10 * kRound);
  const std::uint64_t before = machine.processors().statistics().instructions_stitched;
  int calls = 0;
  const auto count = [](void* state, const ProbeEvent* /*event*/) {
    ++*static_cast<int*>(state);
    return Verdict::kAllow;
  };
  machine.processors().add_probe({{.address = Virtual(0x180000)}, count, &calls});
  machine.run(10 * kRound);
  EXPECT_EQ(calls, 10);
  EXPECT_EQ(machine.processors().statistics().instructions_stitched - before, 2);
}

}  // namespace
}  // namespace cpu::test
