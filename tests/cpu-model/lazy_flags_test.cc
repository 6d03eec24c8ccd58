#include "cpu-model/core/lazy_flags.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <random>

namespace cpu {
namespace {

template <typename T>
void check_operation(T left, T right, bool adds) {
  using Signed = std::make_signed_t<T>;
  T result = 0;
  Signed unused = 0;
  const auto [a, b] = std::array{static_cast<Signed>(left), static_cast<Signed>(right)};
  const bool carry = adds ? __builtin_add_overflow(left, right, &result)
                          : __builtin_sub_overflow(left, right, &result);
  const bool overflow =
      adds ? __builtin_add_overflow(a, b, &unused) : __builtin_sub_overflow(a, b, &unused);
  const LazyFlags flags = {result, right,
                           (adds ? LazyFlags::kAdd : LazyFlags::kSubtract) | LazyFlags::kWidth<T>};
  const std::array<std::pair<Flag, bool>, 6> expected = {
      {{Flag::kCarry, carry},
       {Flag::kOverflow, overflow},
       {Flag::kAdjust, ((left ^ right ^ result) & 0x10) != 0},
       {Flag::kZero, result == 0},
       {Flag::kSign, static_cast<Signed>(result) < 0},
       {Flag::kParity, std::popcount(static_cast<std::uint8_t>(result)) % 2 == 0}}};
  for (const auto [flag, value] : expected) {
    ASSERT_TRUE(flags.compute(flag) == value && flags.compute_at_own_width(flag) == value)
        << +left << (adds ? " + " : " - ") << +right << ", flag " << static_cast<int>(flag);
  }
}

TEST(LazyFlags, AreRightForEveryPairOfBytes) {
  for (unsigned pair = 0; pair < 0x20000 && !HasFailure(); ++pair) {
    check_operation<std::uint8_t>(pair, pair >> 8, pair >= 0x10000);
  }
}

TEST(LazyFlags, AreRightForWiderOperandsNearTheirLimits) {
  std::mt19937_64 random(3);
  const auto edgy = [&] { return (random() << (random() % 64)) + (random() % 3) - 1; };
  for (int round = 0; round < 100'000 && !HasFailure(); ++round) {
    check_operation<std::uint16_t>(edgy(), edgy(), round % 2 == 0);
    check_operation<std::uint32_t>(edgy(), edgy(), round % 2 == 0);
    check_operation<std::uint64_t>(edgy(), edgy(), round % 2 == 0);
  }
}

}  // namespace
}  // namespace cpu
