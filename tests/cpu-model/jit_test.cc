// What the JIT inlines, and whether lockstep catches it when it is wrong.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>
#include <string>

#include "cpu-model/jit/host_load.h"
#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::uint64_t kCode = TestMachine::kCode;

TEST(HostLoad, FollowsTheRecentCompilations) {
  using namespace std::chrono_literals;
  HostLoad load;
  EXPECT_TRUE(load.has_spare_core());
  for (int i = 0; i < 100; ++i) load.note({.running = 20ms, .queued = 1ms});
  EXPECT_TRUE(load.has_spare_core());
  for (int i = 0; i < 2; ++i) load.note({.running = 20ms, .queued = 20ms});
  EXPECT_FALSE(load.has_spare_core());
  for (int i = 0; i < 5; ++i) load.note({.running = 20ms});
  EXPECT_TRUE(load.has_spare_core());
}

TEST(Jit, InlinesIntegerAndSseCodeInBothPrivilegeLevels) {
  const Bytes code = GUEST_CODE(R"(
    mov $100, %r15d
    mov $0x200000, %esi
 1: add %r15, 8(%rsi); adc %al, %ah; sbb $3, %bx; neg %rbx; xchg %rbx, 16(%rsi)
    rol $5, %eax; shr %cl, %rbx; shld $3, %rax, %rbx; bt $7, %eax; setc %dl; cmovg %eax, %ebx
    imul %rbx; xor %edx, %edx; div %r15; movsbq 3(%rsi), %r8; bswap %r8; tzcnt %r8, %r9
    lock cmpxchg %rcx, (%rsi); lock xadd %ecx, 24(%rsi); push %rax; pushf; pop %r10; pop %r11
    movdqu 1(%rsi), %xmm0; paddb 32(%rsi), %xmm0; pshufb %xmm0, %xmm1; pcmpeqb %xmm0, %xmm2
    pmovmskb %xmm2, %eax; psrlq $3, %xmm0; movaps %xmm0, 48(%rsi); punpcklbw %xmm0, %xmm3
    cvtsi2sd %r15, %xmm4; mulsd %xmm4, %xmm4; addps 64(%rsi), %xmm5; ucomisd %xmm4, %xmm5
    vmovdqu 64(%rsi), %ymm6; vpcmpeqb %ymm6, %ymm7, %ymm8; vpmovmskb %ymm8, %eax
    dec %r15d
    jnz 1b
    hlt
  )");
  for (const Privilege privilege : {Privilege::kKernel, Privilege::kUser}) {
    TestMachine machine(eager(Engine::kLockstep));
    machine.store(kCode, code);
    machine.start(kCode, privilege);
    ASSERT_TRUE(machine.run());
    const EngineStatistics statistics = machine.processors().statistics();
    EXPECT_EQ(machine.registers().general[kR15], 0);
    EXPECT_EQ(statistics.instructions_called, 0);
    EXPECT_EQ(statistics.side_exits, 0);
    EXPECT_GE(statistics.compiled_steps, 95 * 40);
  }
}

TEST(Jit, CallsWhatItCannotInlineWithoutGivingUpTheRegion) {
  TestMachine machine(eager(Engine::kJit));
  machine.store(kCode, GUEST_CODE(R"(
    mov $1000, %ecx
    fninit
    fldz
 1: fld1
    faddp
    dec %ecx
    jnz 1b
    fistpq 0x200000
    hlt
  )"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.load64(TestMachine::kData), 1000);
  EXPECT_EQ(machine.processors().statistics().instructions_called, 2);
  EXPECT_GE(machine.processors().statistics().compiled_steps, 990 * 4);
}

TEST(Jit, TheHostsAesAndCarrylessProductsAgreeWithBochs) {
  const auto state_after = [](Way way) {
    TestMachine machine(eager(way));
    machine.store(kCode, GUEST_CODE(R"(
      mov $200, %ecx
      mov $0x200000, %esi
   1: vpcmpeqb %ymm4, %ymm4, %ymm4; vmovd %ecx, %xmm1
      aesenc %xmm1, %xmm0; aesenclast (%rsi), %xmm0; aesdec %xmm0, %xmm2; aesdeclast %xmm2, %xmm1
      vaesenc %xmm1, %xmm2, %xmm3; vaesenclast %xmm3, %xmm0, %xmm4
      vaesdec %xmm4, %xmm1, %xmm5; vaesdeclast (%rsi), %xmm5, %xmm6
      pclmulqdq $0x01, %xmm6, %xmm2; vpclmulqdq $0x10, %xmm2, %xmm3, %xmm7
      vpclmulqdq $0x11, %xmm7, %xmm5, %xmm8; pclmulqdq $0, %xmm8, %xmm6
      vpxor %xmm6, %xmm0, %xmm0; movdqa %xmm0, (%rsi)
      dec %ecx
      jnz 1b
      hlt
    )"));
    machine.start(kCode);
    EXPECT_TRUE(machine.run());
    if (__builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul")) {
      EXPECT_EQ(machine.processors().statistics().instructions_called, 0);
    }
    return machine.state();
  };
  EXPECT_TRUE(state_after(Way::kStitched) == state_after(Way::kInterpreted));
  EXPECT_TRUE(state_after(Way::kInRegions) == state_after(Way::kInterpreted));
}

TEST(Jit, ACompareAndItsBranchBecomeOneComparison) {
  std::string ir;
  EngineOptions options = eager(Engine::kJit);
  options.inspect_ir = [&](Virtual, std::string& text) { ir += text; };
  TestMachine machine(options);
  machine.store(kCode, GUEST_CODE("1: add $1, %eax; cmp $7777, %eax; jle 1b; hlt"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_THAT(ir, testing::ContainsRegex("icmp (slt i32 %[^,]+, 7778|sgt i32 %[^,]+, 7777)"));
}

TEST(Jit, OneRegionServesEveryAddressThatMapsItsCode) {
  constexpr std::uint64_t kAlias = 0x300000;
  TestMachine machine(eager(Engine::kJit));
  machine.store64(TestMachine::page_table_entry_of(kAlias), kCode | 7);
  machine.store(kCode, GUEST_CODE("mov $100, %ecx; 1: lea 1b(%rip), %rax; loop 1b; hlt"));
  for (const std::uint64_t address : {kCode, kAlias}) {
    machine.start(address);
    ASSERT_TRUE(machine.run());
    EXPECT_EQ(machine.registers().general[kRax], address + 5);
  }
  EXPECT_EQ(machine.processors().statistics().regions_invalidated, 0);
  EXPECT_GE(machine.processors().statistics().compiled_steps, 190 * 2);
}

TEST(Jit, ALoopsRegionTakesNoBlockFromAnotherFrameOfItsPage) {
  constexpr std::uint64_t kPage = 0x300000;
  const auto registers_after = [](const EngineOptions& options) {
    TestMachine machine(options);
    // They differ in their second block, and a trace most often has the second's last.
    const Bytes first = GUEST_CODE(R"(
   1: rol $1, %rax; xor %rcx, %rax; inc %rbx; jmp 2f
   2: add $3, %rax; dec %ecx; jnz 1b; ret)");
    Bytes second = first;
    second.at(14) = 5;
    machine.store(0x310000, first);
    machine.store(0x320000, second);
    machine.store(kCode, GUEST_CODE(R"(
      mov $4000, %r15d; mov $0x300000, %r14d; mov 0x200000, %r13
   1: movq $0x310007, (%r13); invlpg (%r14); mov $900, %ecx; call *%r14
      movq $0x320007, (%r13); invlpg (%r14); mov $300, %ecx; lea 11(%r14), %rdx; call *%rdx
      movq $0x310007, (%r13); invlpg (%r14); mov $1, %ecx; call *%r14
      movq $0x320007, (%r13); invlpg (%r14); mov $1, %ecx; lea 11(%r14), %rdx; call *%rdx
      dec %r15d; jnz 1b; hlt)"));
    machine.store64(TestMachine::kData, TestMachine::page_table_entry_of(kPage));
    machine.start(kCode);
    EXPECT_TRUE(machine.run(100'000'000));
    EXPECT_EQ(machine.processors().statistics().regions_compiled != 0,
              options.engine == Engine::kJit);
    return machine.registers().general;
  };
  EXPECT_EQ(registers_after({.wait_for_compiler = true}),
            registers_after({.engine = Engine::kInterpreter}));
}

TEST(Jit, AnEntryIsClosedWhileControlLeavesAtOnceAndOpenedWhenItStaysAgain) {
  TestMachine machine({.wait_for_compiler = true});
  // The function loops as often as ECX says, and no region can follow its caller's jump.
  // The first part is long enough to be compiled on a host with no core to spare.
  machine.store(kCode, GUEST_CODE(R"(
      mov $30000, %r15d; mov $5000, %r14d; call 2f
      mov $7000000, %r15d; mov $1, %r14d; call 2f
      mov $9000, %r15d; mov $5000, %r14d; call 2f
      mov $7000000, %r15d; mov $1, %r14d; call 2f
      hlt
   2: mov %r14d, %ecx; call 1f
      mov %r15d, %edx; and $7, %edx; lea 3f(%rip), %rsi; add %rsi, %rdx; jmp *%rdx
   3: .rept 8; nop; .endr; dec %r15d; jnz 2b; ret
   1: inc %rax; dec %ecx; jnz 1b; ret)"));
  machine.start(kCode);
  EXPECT_TRUE(machine.run(1'000'000'000));
  EXPECT_EQ(machine.registers().general[kRax], (39'000 * 5000) + 14'000'000);
  EXPECT_GE(machine.processors().statistics().entries_closed, 2);
}

TEST(Jit, CodeThatWritesToItsOwnPageIsNotStitchedAgainAndAgain) {
  TestMachine machine(eager(Way::kStitched));
  machine.store(kCode, GUEST_CODE("mov $200000, %ecx; 1: incq 0x100800; dec %ecx; jnz 1b; hlt"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.load64(kCode + 0x800), 200000);
  EXPECT_LT(machine.processors().statistics().instructions_stitched, 100);
  EXPECT_GT(machine.processors().statistics().compiled_steps, 590000);
}

TEST(Jit, StitchedCodeIsEvictedWhenItFillsItsMemory) {
  TestMachine machine(eager(Way::kStitched));
  // Sixty loads, which the loop rewrites as they are and then runs four times.
  machine.store(0x180000, GUEST_CODE(".rept 60; add (%rsp), %rax; .endr; ret"));
  machine.store(kCode, GUEST_CODE(R"(
    mov $20000, %ecx; mov $0x180000, %edx
 1: movb $0x48, (%rdx); .rept 4; call *%rdx; .endr; dec %ecx; jnz 1b; hlt)"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_GE(machine.processors().statistics().evictions, 1);
  constexpr std::uint64_t kReturnAddresses = (4 * (kCode + 13)) + 2 + 4 + 6 + 8;
  EXPECT_EQ(machine.registers().general[kRax], kReturnAddresses * 60 * 20000);
}

TEST(Jit, CompiledCodeStaysWhenDecodedCodeFillsItsMemory) {
  constexpr std::uint64_t kSpan = 0x200000;
  TestMachine machine(eager(Way::kStitched));
  Bytes once;
  for (std::uint64_t at = 0; at < kSpan; at += 4) once.insert(once.end(), {0xff, 0xc0, 0xeb, 0});
  once.push_back(0xc3);  // after half a million blocks of an increment and a jump
  machine.store(0x500000, once);
  machine.store(kCode, GUEST_CODE(R"(
    mov $2, %r15d; mov $0x500000, %edx
 1: mov $9, %ecx
 2: dec %ecx; jnz 2b
    dec %r15d; jz 3f; call *%rdx; jmp 1b
 3: hlt)"));
  machine.start(kCode);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(machine.registers().general[kRax], kSpan / 4);
  EXPECT_LT(machine.processors().statistics().instructions_stitched, 5);
}

TEST(Jit, CompilesInTheBackgroundWhileTheInterpreterCarriesOn) {
  TestMachine machine({.engine = Engine::kJit});
  machine.store(kCode, GUEST_CODE("1: inc %rax; jmp 1b"));
  machine.start(kCode);
  std::uint64_t rounds = 0;
  while (machine.processors().statistics().compiled_steps == 0 && rounds < 100'000'000'000) {
    machine.run(2'000'000);
    rounds += 1'000'000;
  }
  EXPECT_GT(machine.processors().statistics().compiled_steps, 0);
  EXPECT_EQ(machine.registers().general[kRax], rounds);
}

// Runs a loop in lockstep, with one constant changed in its compiled code.
void run_miscompiled(const std::string& from, const std::string& to) {
  EngineOptions options = eager(Engine::kLockstep);
  options.inspect_ir = [&](Virtual, std::string& ir) {
    ir = std::regex_replace(ir, std::regex("\\b" + from + "\\b"), to);
  };
  TestMachine machine(options);
  machine.store(kCode, GUEST_CODE(R"(
    mov $100, %ecx
 1: inc %rax
    xor $123456, %rbx
    movl $654321, 0x200000(,%rcx,4)
    loop 1b
    hlt
  )"));
  machine.start(kCode);
  machine.run();
}

TEST(Lockstep, NamesTheFirstInstructionWithAWrongRegister) {
  EXPECT_THAT([] { run_miscompiled("123456", "123457"); },
              ThrowsMessage<EnginesDiffer>(AllOf(HasSubstr("first differ"), HasSubstr("XOR_EqId"),
                                                 HasSubstr("at 0x100008"), HasSubstr("RBX"))));
}

TEST(Lockstep, NamesTheFirstInstructionWithAWrongStore) {
  EXPECT_THAT([] { run_miscompiled("654321", "654322"); },
              ThrowsMessage<EnginesDiffer>(AllOf(HasSubstr("at 0x10000f"), HasSubstr("memory"))));
}

TEST(Lockstep, IsSilentWhenTheCodeIsRight) {
  EXPECT_NO_THROW(run_miscompiled("123456", "123456"));
}

}  // namespace
}  // namespace cpu::test
