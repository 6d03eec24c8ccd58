// Instruction probes: what they see, what their verdicts do, and where the JIT puts them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/sample_probes.h"
#include "tests/cpu-model/test_machine.h"

asm(R"(
  .pushsection .rodata
  .balign 16
sample_probes_start:
  .incbin "tests/cpu-model/sample_probes.bc"
sample_probes_end:
  .popsection
)");
extern "C" const std::byte sample_probes_start;
extern "C" const std::byte sample_probes_end;

namespace cpu::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::uint64_t kCode = TestMachine::kCode;
constexpr std::uint64_t kFunction = kCode + 0x40;
constexpr std::uint64_t kRounds = 100;

// Calls the function kRounds times, with RCX counting down. The function counts in RBX.
class Probed : public TestMachine {
 public:
  explicit Probed(Way way) : TestMachine(recording_ir(way)) {
    processors().add_probe_bitcode({&sample_probes_start, &sample_probes_end});
    store(kCode, GUEST_CODE(R"(
   0: mov $100, %ecx
   1: call 2f
      dec %ecx
      jnz 1b
      hlt
      .skip 0x40 - (. - 0b)
   2: inc %rbx
      mov %rbx, 0x200000
      ret
    )"));
  }

  void run_with(const InstructionProbe& probe, Privilege privilege = Privilege::kKernel) {
    start(kCode, privilege);
    processors().add_probe(probe);
    EXPECT_TRUE(run());
  }

  static std::string& ir() {
    static std::string all;
    return all;
  }

 private:
  static EngineOptions recording_ir(Way way) {
    ir().clear();
    EngineOptions options = eager(way);
    options.inspect_ir = [](Virtual, std::string& text) { ir() += text; };
    return options;
  }
};

const std::string& mixing_constant() {
  static const std::string text = std::to_string(kMixingConstant);
  return text;
}

Tally tally_of(Way way, ProbeFilter filter, InstructionProbe::Function function = mix_in,
               Privilege privilege = Privilege::kKernel) {
  Tally tally;
  Probed(way).run_with({filter, function, &tally}, privilege);
  return tally;
}

TEST(Probe, ItsBodyIsInlinedWhereItsFilterMatches) {
  for (const ProbeFilter filter : {ProbeFilter{.address = Virtual(kFunction)},
                                   ProbeFilter{.instruction_class = InstructionClass::kCall},
                                   ProbeFilter{.instruction_class = InstructionClass::kReturn}}) {
    Tally tally;
    Probed machine(Way::kInRegions);
    machine.run_with({filter, mix_in, &tally});
    EXPECT_EQ(tally.calls, kRounds);
    EXPECT_THAT(Probed::ir(), HasSubstr(mixing_constant()));
    EXPECT_THAT(Probed::ir(), Not(HasSubstr("mix_in")));
    EXPECT_EQ(machine.processors().statistics().instructions_called, 0);
    EXPECT_LT(machine.processors().statistics().side_exits, 5);
  }
}

// Each kind of operand, 20 times over, so that it runs compiled.
void store_accesses(TestMachine& machine) {
  machine.store(kCode, GUEST_CODE(R"(
      mov $20, %r15d
   1: mov $0x200000, %ebx
      mov $3, %ecx
      mov %rbx, 8(%rbx,%rcx,8)
      addw $1, 2(%rbx)
      cmpb $0, 0x100(%rbx)
      lea 64(%rbx), %rsi
      nopl (%rbx)
      prefetcht0 (%rbx)
      mov $-33, %edx
      lock btsl %edx, 0x40(%rbx)
      movups %xmm0, 0x80(%ebx)
      movabs 0x200008, %al
      pushq 0x20(%rbx)
      push %rax
      popq (%rsp)
      pop %rax
      call 2f
      lea 0x200(%rbx), %rdi
      rep movsw
      rep stosb
      dec %r15d
      jnz 1b
      hlt
   2: ret
  )"));
}

TEST(Probe, SeesEachLoadAndStoreOnce) {
  std::vector<std::string> round;
  const auto expect = [&](const char* kind, std::uint64_t address, unsigned size) {
    round.push_back(testing::PrintToString(std::tuple(std::string(kind), address, size)));
  };
  constexpr std::uint64_t kData = TestMachine::kData;
  constexpr std::uint64_t kTop = TestMachine::kStackTop;
  expect("store", kData + 32, 8);
  for (const char* kind : {"load", "store"}) expect(kind, kData + 2, 2);
  expect("load", kData + 0x100, 1);
  for (const char* kind : {"load", "store"}) expect(kind, kData + 0x38, 4);
  expect("store", kData + 0x80, 16);
  expect("load", kData + 8, 1);
  expect("load", kData + 0x20, 8);
  expect("store", kTop - 8, 8);
  expect("store", kTop - 16, 8);
  expect("load", kTop - 16, 8);
  for (const char* kind : {"store", "load", "store", "load"}) expect(kind, kTop - 8, 8);
  for (const unsigned offset : {0, 2, 4}) {
    expect("load", kData + 64 + offset, 2);
    expect("store", kData + 0x200 + offset, 2);
  }

  std::vector<std::string> seen;
  const auto note = [](void* list, const ProbeEvent* event) {
    static_cast<std::vector<std::string>*>(list)->push_back(testing::PrintToString(std::tuple(
        std::string(event->instruction_class == InstructionClass::kLoad ? "load" : "store"),
        event->target, event->register_number)));
    return Verdict::kAllow;
  };
  Probed machine(Way::kInterpreted);
  store_accesses(machine);
  machine.start(kCode);
  for (const InstructionClass kind : {InstructionClass::kStore, InstructionClass::kLoad}) {
    machine.processors().add_probe({{.instruction_class = kind}, note, &seen});
  }
  ASSERT_TRUE(machine.run());
  ASSERT_EQ(seen.size(), 20 * round.size());
  seen.resize(round.size());
  EXPECT_EQ(seen, round);
}

TEST(Probe, OfLoadsAndStoresIsInlinedAndSeesTheSameWhereverTheRunPauses) {
  const auto tally_on = [](Way way, Steps slice) {
    Tally tally;
    Probed machine(way);
    store_accesses(machine);
    machine.start(kCode);
    for (const InstructionClass kind : {InstructionClass::kLoad, InstructionClass::kStore}) {
      machine.processors().add_probe({{.instruction_class = kind}, mix_in, &tally});
    }
    while (!machine.run(slice)) {
    }
    if (way == Way::kInRegions) {
      EXPECT_THAT(Probed::ir(), HasSubstr(mixing_constant()));
    }
    return tally;
  };
  const Tally expected = tally_on(Way::kInterpreted, 10'000);
  EXPECT_EQ(expected.calls, 20 * 22);
  EXPECT_EQ(tally_on(Way::kInterpreted, 1), expected);
  EXPECT_EQ(tally_on(Way::kStitched, 10'000), expected);
  EXPECT_EQ(tally_on(Way::kInRegions, 10'000), expected);
}

TEST(Probe, ItsExceptionEndsTheRunUnderEveryEngine) {
  for (const Way way : {Way::kInterpreted, Way::kStitched, Way::kInRegions}) {
    Guard rule = {.forbidden_rcx = 5,
                  .report = [](const ProbeEvent&) { throw std::range_error(""); }};
    Probed machine(way);
    EXPECT_THROW(machine.run_with({{.instruction_class = InstructionClass::kStore}, guard, &rule}),
                 std::range_error);
  }
}

TEST(Probe, OfStoresCanStopAStringPartWay) {
  for (const Verdict verdict : {Verdict::kSkip, Verdict::kFault}) {
    Guard rule = {.forbidden_rcx = 3, .verdict = verdict, .report = [](const ProbeEvent&) {}};
    Probed machine(Way::kInterpreted);
    machine.store(kCode,
                  GUEST_CODE("mov $0x200000, %edi; mov $5, %ecx; mov $7, %al; rep stosb; hlt"));
    machine.run_with({{.instruction_class = InstructionClass::kStore}, guard, &rule});
    EXPECT_EQ(machine.load(TestMachine::kData, 4), (Bytes{7, 7, 0, 0}));
    EXPECT_EQ(machine.fault_vector().has_value(), verdict == Verdict::kFault);
  }
}

TEST(Probe, LeavesNoTraceWhereItsFilterCannotMatch) {
  for (const ProbeFilter filter :
       {ProbeFilter{.address = Virtual(kFunction + 1)},
        ProbeFilter{.instruction_class = InstructionClass::kIndirectCall},
        ProbeFilter{.instruction_class = InstructionClass::kCall, .privilege = Privilege::kUser},
        ProbeFilter{.context = VmxContext::kGuest}}) {
    Tally tally;
    Probed machine(Way::kInRegions);
    machine.run_with({filter, mix_in, &tally});
    EXPECT_EQ(tally.calls, 0);
    EXPECT_THAT(Probed::ir(), HasSubstr("define"));
    EXPECT_THAT(Probed::ir(), Not(HasSubstr(mixing_constant())));
    EXPECT_EQ(machine.processors().statistics().instructions_called, 0);
  }
}

TEST(Probe, AnAddressInAnotherPageDoesNotMatch) {
  for (const Way way : {Way::kInterpreted, Way::kStitched, Way::kInRegions}) {
    EXPECT_EQ(tally_of(way, {.address = Virtual(kFunction + kPageSize)}).calls, 0);
  }
  EXPECT_THAT(Probed::ir(), Not(HasSubstr(mixing_constant())));
}

TEST(Probe, SeesCodeThatWasDecodedBeforeItOrAtAnotherAddress) {
  constexpr std::uint64_t kDistance = 16 * kPageSize;
  for (const Way way : {Way::kInterpreted, Way::kStitched, Way::kInRegions}) {
    Tally late;
    Probed running(way);
    running.start(kCode);
    running.run(1 + (50 * 6));
    running.processors().add_probe({{.address = Virtual(kFunction)}, mix_in, &late});
    ASSERT_TRUE(running.run());
    EXPECT_EQ(late.calls, 50);
  }
  for (const Way way : {Way::kInterpreted, Way::kStitched, Way::kInRegions}) {
    Tally aliased;
    Probed machine(way);
    machine.store64(TestMachine::page_table_entry_of(kCode + kDistance),
                    machine.load64(TestMachine::page_table_entry_of(kCode)));
    machine.run_with({{.address = Virtual(kFunction + kDistance)}, mix_in, &aliased});
    EXPECT_EQ(aliased.calls, 0);
    machine.start(kCode + kDistance);
    ASSERT_TRUE(machine.run());
    EXPECT_EQ(aliased.calls, kRounds);
  }
}

TEST(Probe, EachOfTwoPagesOfOneFrameHasItsOwn) {
  constexpr std::uint64_t kDistance = 16 * kPageSize;
  for (const Way way : {Way::kInterpreted, Way::kStitched, Way::kInRegions}) {
    Tally first;
    Tally second;
    Probed machine(way);
    machine.store64(TestMachine::page_table_entry_of(kCode + kDistance),
                    machine.load64(TestMachine::page_table_entry_of(kCode)));
    machine.processors().add_probe({{.address = Virtual(kFunction + kDistance)}, mix_in, &second});
    machine.run_with({{.address = Virtual(kFunction)}, mix_in, &first});
    for (const std::uint64_t start : {kCode + kDistance, kCode}) {
      machine.start(start);
      ASSERT_TRUE(machine.run());
    }
    EXPECT_EQ(first.calls, 2 * kRounds);
    EXPECT_EQ(second.calls, kRounds);
  }
}

TEST(Probe, SeesTheSameEventsUnderEveryEngine) {
  for (const Privilege privilege : {Privilege::kKernel, Privilege::kUser}) {
    for (const ProbeFilter filter :
         {ProbeFilter{}, ProbeFilter{.instruction_class = InstructionClass::kCall},
          ProbeFilter{.instruction_class = InstructionClass::kReturn, .privilege = privilege}}) {
      const Tally expected = tally_of(Way::kInterpreted, filter, mix_in, privilege);
      EXPECT_GE(expected.calls, kRounds);
      EXPECT_EQ(tally_of(Way::kInRegions, filter, mix_in, privilege), expected);
      EXPECT_EQ(tally_of(Way::kStitched, filter, mix_in, privilege), expected);
      EXPECT_EQ(tally_of(Way::kInLockstep, filter, mix_in, privilege), expected);
    }
  }
}

TEST(Probe, OneThatCannotBeRestartedStillRunsOnce) {
  EXPECT_EQ(tally_of(Way::kInRegions, {.address = Virtual(kFunction)}, count_then_call),
            (Tally{kRounds, kRounds / 10}));
}

TEST(Probe, OneWithoutBitcodeIsCalled) {
  const auto count = [](void* tally, const ProbeEvent*) {
    ++static_cast<Tally*>(tally)->calls;
    return Verdict::kAllow;
  };
  EXPECT_EQ(tally_of(Way::kInRegions, {.address = Virtual(kFunction)}, count).calls, kRounds);
}

TEST(Probe, ARemovedOneIsGoneFromCompiledCode) {
  Tally tally;
  Probed machine(Way::kInRegions);
  machine.start(kCode);
  const ProbeId id =
      machine.processors().add_probe({{.address = Virtual(kFunction)}, mix_in, &tally});
  machine.run(1 + (50 * 6));
  machine.processors().remove_probe(id);
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(tally.calls, 50);
}

class Verdicts : public testing::TestWithParam<Way> {
 protected:
  // Denies the round in which RCX is 10, by which time the loop is compiled.
  void run(ProbeFilter filter, Verdict verdict) {
    static Verdicts* self = nullptr;
    self = this;
    Guard denial = {10, verdict, [](const ProbeEvent& event) {
                      self->reports_.push_back(event);
                      self->position_ = self->machine_.processors().position();
                    }};
    machine_.start(kCode);
    const Steps start = machine_.processors().position();
    machine_.processors().add_probe({filter, guard, &denial});
    ASSERT_TRUE(machine_.run());
    ASSERT_EQ(reports_.size(), 1);
    position_ -= start;
  }

  Probed machine_{GetParam()};
  std::vector<ProbeEvent> reports_;
  Steps position_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Probe, Verdicts,
                         testing::Values(Way::kInterpreted, Way::kStitched, Way::kInRegions));

TEST_P(Verdicts, ASkippedInstructionDoesNothing) {
  run({.address = Virtual(kFunction)}, Verdict::kSkip);
  EXPECT_EQ(machine_.registers().general[kRbx], kRounds - 1);
  EXPECT_EQ(position_, 1 + (90 * 6) + 1);
}

TEST_P(Verdicts, ASkippedCallIsTakenBack) {
  run({.instruction_class = InstructionClass::kCall}, Verdict::kSkip);
  EXPECT_EQ(reports_.at(0).target, kFunction);
  EXPECT_EQ(machine_.registers().general[kRbx], kRounds - 1);
  EXPECT_EQ(machine_.registers().general[kRsp], TestMachine::kStackTop);
}

TEST_P(Verdicts, ADeniedReturnFaultsAtTheReturnWithItsStack) {
  run({.instruction_class = InstructionClass::kReturn}, Verdict::kFault);
  EXPECT_EQ(reports_.at(0).target, kCode + 10);
  EXPECT_EQ(machine_.fault_vector(), 13);
  const std::uint64_t frame = machine_.registers().general[kRsp];
  EXPECT_EQ(machine_.load64(frame + 8), reports_.at(0).address);
  EXPECT_EQ(machine_.load64(frame + 32), TestMachine::kStackTop - 8);
}

TEST(Probe, SeesWhatIsWrittenToControlRegistersAndMsrs) {
  TestMachine machine(eager(Way::kInterpreted));
  machine.store(kCode, GUEST_CODE(R"(
    mov $0x1234, %ebx
    mov %rbx, %cr2
    mov $0xc0000102, %ecx
    mov $0x55, %edx
    mov $0x66, %eax
    wrmsr
    hlt
  )"));
  machine.start(kCode);
  std::vector<std::pair<std::uint32_t, std::uint64_t>> seen;
  const auto refuse = [](void* list, const ProbeEvent* event) {
    static_cast<decltype(seen)*>(list)->emplace_back(event->register_number, event->target);
    return Verdict::kSkip;
  };
  for (const auto kind : {InstructionClass::kControlRegisterWrite, InstructionClass::kMsrWrite}) {
    machine.processors().add_probe({{.instruction_class = kind}, refuse, &seen});
  }
  ASSERT_TRUE(machine.run());
  EXPECT_EQ(seen, (decltype(seen){{2, 0x1234}, {0xc0000102, 0x5500000066}}));
  EXPECT_EQ(machine.registers().cr2, 0);
  EXPECT_EQ(machine.registers().kernel_gs_base, Virtual(0));
}

TEST(InterruptProbe, SeesAnIretAndTheFaultThatItsDenialRaisesAtTheDestination) {
  constexpr std::uint8_t kGeneralProtection = 13;
  constexpr Virtual kDestination(kCode + 0x40);
  constexpr Virtual kStack(0x300000);
  for (const bool allow : {true, false}) {
    TestMachine machine(eager(Way::kInRegions));
    machine.store(kCode, GUEST_CODE(R"(
   0: pushq $0
      pushq $0x300000
      pushfq
      mov %cs, %eax
      push %rax
      pushq $0x100040
      iretq
      .skip 0x40 - (. - 0b)
      inc %rbx
      hlt
    )"));
    machine.start(kCode);
    std::vector<InterruptTransfer> seen;
    machine.processors().add_interrupt_probe([&](const InterruptTransfer& transfer) {
      seen.push_back(transfer);
      return allow;
    });
    ASSERT_TRUE(machine.run());
    EXPECT_EQ(machine.registers().general[kRbx], allow ? 1 : 0);
    ASSERT_EQ(seen.size(), allow ? 1 : 2);
    EXPECT_EQ(seen[0].vector, std::nullopt);
    EXPECT_EQ(seen[0].from.stack, Virtual(TestMachine::kStackTop - 40));
    EXPECT_EQ(seen[0].to.code, kDestination);
    EXPECT_EQ(seen[0].to.stack, kStack);
    if (!allow) {
      EXPECT_EQ(seen[1].vector, kGeneralProtection);
      EXPECT_EQ(seen[1].from.code, kDestination);
      EXPECT_EQ(seen[1].from.stack, kStack);
      EXPECT_EQ(machine.fault_vector(), kGeneralProtection);
    }
  }
}

}  // namespace
}  // namespace cpu::test
