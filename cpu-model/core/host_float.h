// Floating point on the host, where the result and its flags are sure to be SoftFloat's: rounding
// to nearest, and operands so far from the ends of the range that inexact is the only exception.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace cpu {

template <typename Real>
struct HostFloat {
  using Bits = std::conditional_t<sizeof(Real) == 8, std::uint64_t, std::uint32_t>;

  struct Result {
    Real value;
    bool is_inexact;
    bool is_sure;  // otherwise the other two mean nothing
  };

  // Zero, or within 2^±400; for a float, 2^±60.
  static bool is_ordinary(Real x) {
    constexpr Bits kReach = sizeof(Real) == 8 ? 400 : 60;
    constexpr Bits kBias = std::numeric_limits<Real>::max_exponent - 1;
    constexpr int kShift = std::numeric_limits<Real>::digits;
    const Bits magnitude = std::bit_cast<Bits>(x) << 1;
    return (magnitude >> kShift) - (kBias - kReach) <= 2 * kReach || magnitude == 0;
  }
  // Neither a NaN nor a denormal.
  static bool compares_quietly(Real x) {
    return __builtin_elementwise_abs(x) >= std::numeric_limits<Real>::min() || x == 0;
  }

  static Result add(Real a, Real b) {
    const Real sum = a + b;
    return {sum, error_of_sum(a, b, sum) != 0, is_ordinary(a) && is_ordinary(b)};
  }
  static Result multiply(Real a, Real b) {
    const Real product = a * b;
    return {product, differs(a, b, product), is_ordinary(a) && is_ordinary(b)};
  }
  static Result divide(Real a, Real b) {
    const Real quotient = a / b;
    return {quotient, differs(quotient, b, a), is_ordinary(a) && is_ordinary(b) && b != 0};
  }
  static Result square_root(Real a) {
    const Real root = __builtin_elementwise_sqrt(a);
    return {root, differs(root, root, a), is_ordinary(a) && a >= 0};
  }
  // The error is found as in Boldo and Muller, "Exact and Approximated Error of the FMA".
  static Result multiply_add(Real a, Real b, Real c) {
#pragma clang fp contract(off)
    const Real result = __builtin_elementwise_fma(a, b, c);
    const double high = double{a} * double{b};
    const double low = __builtin_fma(a, b, -high);
    const double first = c + low;
    const double second = high + first;
    const double error = ((second - result) + error_of_sum(high, first, second)) +
                         error_of_sum<double>(c, low, first);
    const bool is_tiny = __builtin_elementwise_abs(result) <= std::numeric_limits<Real>::min();
    return {result, error != 0,
            is_ordinary(a) && is_ordinary(b) && is_ordinary(c) &&
                (!is_tiny || (result == 0 && error == 0))};
  }

 private:
  // Knuth's two-sum.
  template <typename T>
  static T error_of_sum(T a, T b, T sum) {
#pragma clang fp contract(off)
    const T part_of_b = sum - a;
    return (a - (sum - part_of_b)) + (b - part_of_b);
  }
  // Whether the exact product is anything but `expected`.
  static bool differs(Real a, Real b, Real expected) {
    if constexpr (sizeof(Real) == 8) return __builtin_fma(a, b, -expected) != 0;
    return double{a} * double{b} != double{expected};
  }
};

}  // namespace cpu
