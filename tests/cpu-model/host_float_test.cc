// Floating point on the host, against SoftFloat, bit for bit and flag for flag.
#include "cpu-model/core/host_float.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

constexpr std::size_t kCases = 20'000;
constexpr std::uint64_t kOperands = TestMachine::kData;
constexpr std::uint64_t kResults = 0x400000;
constexpr std::size_t kResultBytes = 9 * 16;

// Few bits, so that many results are exact; near one another, so that they cancel; and now and then
// at either end of the range that the host takes on, or anything at all.
template <typename Real>
std::uint64_t operand(std::mt19937_64& random) {
  using Bits = HostFloat<Real>::Bits;
  constexpr int kDigits = std::numeric_limits<Real>::digits;
  constexpr int kEdge = sizeof(Real) == 8 ? 400 : 60;
  if (random() % 32 == 0) return static_cast<Bits>(random() << (random() % 64));
  const int digits = 1 + static_cast<int>(random() % kDigits);
  const int centre = random() % 4 != 0 ? 0 : (random() % 2 == 0 ? kEdge : -kEdge);
  const Real magnitude = std::ldexp(static_cast<Real>(random() >> (64 - digits)),
                                    centre - digits + static_cast<int>(random() % 5));
  return std::bit_cast<Bits>(random() % 2 == 0 ? magnitude : -magnitude);
}

#define EVERY_OPERATION(suffix)                                              \
  GUEST_CODE(                                                                \
      ".macro keep; vmovq %xmm3, (%rdi); stmxcsr 8(%rdi); add $16, %rdi;"    \
      "  ldmxcsr 24(%rsi); vmovaps %xmm2, %xmm3; .endm;"                     \
      "mov $20000, %ecx; mov $0x200000, %esi; mov $0x400000, %edi;"          \
      "1: vmovq (%rsi), %xmm0; vmovq 8(%rsi), %xmm1; vmovq 16(%rsi), %xmm2;" \
      "ldmxcsr 24(%rsi); vmovaps %xmm2, %xmm3;"                              \
      "vadds" suffix                                                         \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vsubs" suffix                                                         \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vmuls" suffix                                                         \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vdivs" suffix                                                         \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vsqrts" suffix                                                        \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vfmadd231s" suffix                                                    \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vfnmsub231s" suffix                                                   \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vmuls" suffix                                                         \
      " %xmm0, %xmm1, %xmm3; ldmxcsr 24(%rsi);"                              \
      "vfmsub231s" suffix                                                    \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      "vcmples" suffix                                                       \
      " %xmm0, %xmm1, %xmm3; keep;"                                          \
      ".purgem keep; add $32, %rsi; dec %ecx; jnz 1b; hlt")

template <typename Real>
void expect_agreement(const Bytes& code) {
  constexpr std::uint64_t kAllMasked = 0x1f80;
  constexpr std::uint64_t kRoundingAndDenormalModes = 0xe040;
  const auto results = [&](Way way) {
    std::mt19937_64 random(sizeof(Real));
    TestMachine machine(eager(way));
    for (std::uint64_t at = kOperands; at < kOperands + (32 * kCases); at += 32) {
      for (const std::uint64_t n : {0, 8, 16}) machine.store64(at + n, operand<Real>(random));
      machine.store64(at + 24,
                      kAllMasked | (random() % 8 == 0 ? random() & kRoundingAndDenormalModes : 0));
    }
    machine.store(TestMachine::kCode, code);
    machine.start(TestMachine::kCode);
    EXPECT_TRUE(machine.run());
    EXPECT_EQ(machine.registers().general[kRdi], kResults + (kCases * kResultBytes));
    if (way == Way::kInRegions) {
      EXPECT_LT(machine.processors().statistics().side_exits, kCases * 4 / 5);
    }
    return machine.load(kResults, kCases * kResultBytes);
  };
  const Bytes expected = results(Way::kInterpreted);
  for (const Way way : {Way::kStitched, Way::kInRegions}) {
    const std::size_t same = std::ranges::mismatch(expected, results(way)).in1 - expected.begin();
    EXPECT_EQ(same, expected.size())
        << "case " << same / kResultBytes << ", operation " << same % kResultBytes / 16;
  }
}

TEST(HostFloat, AgreesWithSoftFloatOnDoubles) {
  expect_agreement<double>(EVERY_OPERATION("d"));
}

TEST(HostFloat, AgreesWithSoftFloatOnFloats) {
  expect_agreement<float>(EVERY_OPERATION("s"));
}

}  // namespace
}  // namespace cpu::test
