// Cues: each engine calls a probe at the same moments.
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

constexpr std::uint64_t kCode = TestMachine::kCode;
constexpr std::uint64_t kProbed = kCode + 0x40;
constexpr std::uint64_t kWords = TestMachine::kData;
constexpr std::uint64_t kGsArea = kWords + kPageSize;
constexpr std::uint64_t kRounds = 200;

using Rounds = std::vector<std::uint64_t>;

// RCX counts the rounds down, RSI points to the round's word, and GS:8 holds RSI. The probed
// instruction lies between a comparison and its use, which counts in RBX.
class Cues : public testing::TestWithParam<Way> {
 protected:
  Cues() {
    machine_.store(kCode, GUEST_CODE(R"(
   0: mov $0xc0000101, %ecx; mov $0x201000, %eax; wrmsr
      mov $200, %ecx
   1: lea 0x200000(,%rcx,8), %rsi; mov (%rsi), %rax; mov %rsi, %gs:8
      jmp 2f
      .skip 0x3d - (. - 0b)
   2: cmp $51, %ecx
      inc %r8
      adc $0, %rbx
      dec %ecx; jnz 1b
      hlt)"));
    std::mt19937_64 random(1);
    for (std::uint64_t round = 0; round <= kRounds; ++round) {
      machine_.store64(kWords + (8 * round), random());
    }
  }

  Rounds called_with(const std::vector<Cue>& cues) {
    Rounds rounds;
    const auto note = [](void* state, const ProbeEvent* event) {
      static_cast<Rounds*>(state)->push_back(event->registers[kRcx]);
      return Verdict::kAllow;
    };
    machine_.start(kCode);
    const ProbeId id = machine_.processors().add_probe(
        {{.address = Virtual(kProbed), .privilege = Privilege::kKernel}, note, &rounds, cues});
    EXPECT_TRUE(machine_.run());
    EXPECT_EQ(machine_.registers().general[kRbx], 50);
    EXPECT_EQ(machine_.registers().general[kR8], kRounds);
    machine_.processors().remove_probe(id);
    return rounds;
  }

  static Rounds rounds_where(const auto& holds) {
    Rounds rounds;
    for (std::uint64_t round = kRounds; round > 0; --round) {
      if (holds(round)) rounds.push_back(round);
    }
    return rounds;
  }

  std::uint64_t word(std::uint64_t round) const { return machine_.load64(kWords + (8 * round)); }

  TestMachine machine_{eager(GetParam())};
};

TEST_P(Cues, InRegisters) {
  const Cue odd = {.start = kRcx, .bits = 1};
  const Cue low = {.start = kRcx, .bits = ~7U, .wants = Cue::Wants::kNoBit};
  EXPECT_EQ(called_with({odd}), rounds_where([](auto round) { return round % 2 == 1; }));
  EXPECT_EQ(called_with({low}), (Rounds{7, 6, 5, 4, 3, 2, 1}));
  EXPECT_EQ(called_with({odd, low}),
            rounds_where([](auto round) { return round % 2 == 1 || round < 8; }));
}

TEST_P(Cues, InTheGuestsMemory) {
  constexpr std::uint32_t kBits = 0x8000'0010;
  EXPECT_EQ(called_with({{.start = kRsi, .loads = {-8}, .bits = kBits}}),
            rounds_where([&](auto round) { return (word(round - 1) & kBits) != 0; }));
  EXPECT_EQ(called_with({{.start = Cue::kGsBase, .loads = {8, 0}, .bits = kBits}}),
            rounds_where([&](auto round) { return (word(round) & kBits) != 0; }));
}

TEST_P(Cues, InTheHostsMemory) {
  std::uint64_t own = 2;
  EXPECT_EQ(called_with({{.start = &own, .bits = 1}}).size(), 0);
  own = 1;
  EXPECT_EQ(called_with({{.start = &own, .bits = 1}}).size(), kRounds);
}

TEST_P(Cues, MemoryThatCannotBeReadByTheTlbGivesThem) {
  const auto calls_for_zeros_at = [&](std::int32_t offset) {
    return called_with({{.start = Cue::kGsBase, .loads = {offset}, .bits = ~0U}}).size();
  };
  EXPECT_EQ(calls_for_zeros_at(4088), 0);
  EXPECT_EQ(calls_for_zeros_at(4089), kRounds);  // across pages
  EXPECT_EQ(calls_for_zeros_at(8192), kRounds);  // never used
  machine_.watched = [](Physical frame, Access /*access*/) { return frame == Physical(kGsArea); };
  machine_.processors().recheck_mappings(Physical(kGsArea), kPageSize, Privilege::kAny);
  EXPECT_EQ(calls_for_zeros_at(4088), kRounds);
}

INSTANTIATE_TEST_SUITE_P(Engines, Cues,
                         testing::Values(Way::kInterpreted, Way::kStitched, Way::kInRegions));

}  // namespace
}  // namespace cpu::test
