// The arithmetic flags, kept as the last operation's result and one operand.
//
// Bochs's own scheme computes a carry vector at every operation. Compiled code must have exact
// flags at every side exit, so it would compute most of those. This form costs no arithmetic to
// set, and where `kind` is a constant, a compare and its branch fold to one host comparison.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace cpu {

enum class Flag : std::uint32_t { kCarry, kOverflow, kAdjust, kSign, kParity, kZero };

constexpr std::uint64_t bit_of(Flag flag, bool value = true) {
  return static_cast<std::uint64_t>(value) << static_cast<unsigned>(flag);
}

struct LazyFlags {
  // The low bits of `kind` are 64 minus the operation's width, and the rest is one of these.
  static constexpr std::uint32_t kUnusedBits = 63;
  // `operand` holds carry, overflow and adjust, and whether to invert sign and parity (bit_of).
  static constexpr std::uint32_t kGiven = 0;
  // `operand` was added or subtracted to give `result`.
  static constexpr std::uint32_t kAdd = 64;
  static constexpr std::uint32_t kSubtract = 128;

  std::uint64_t result;  // zero-extended; the zero flag is whether it is zero
  std::uint64_t operand;
  std::uint32_t kind;

  template <typename T>
  static constexpr std::uint32_t kWidth = 64 - (8 * sizeof(T));

  // For any kind, by moving the operation to the top of 64 bits.
  constexpr bool compute(Flag flag) const {
    if (flag == Flag::kZero) return result == 0;
    const unsigned unused = kind & kUnusedBits;
    return compute_on(flag, result << unused, operand << unused);
  }

  // The same, in the form that an optimiser folds once it knows the kind.
  constexpr bool compute_at_own_width(Flag flag) const {
    switch (kind & kUnusedBits) {
      case kWidth<std::uint8_t>:
        return compute_on<std::uint8_t>(flag, result, operand);
      case kWidth<std::uint16_t>:
        return compute_on<std::uint16_t>(flag, result, operand);
      case kWidth<std::uint32_t>:
        return compute_on<std::uint32_t>(flag, result, operand);
      default:
        return compute_on<std::uint64_t>(flag, result, operand);
    }
  }

 private:
  template <typename T>
  constexpr bool compute_on(Flag flag, T outcome, T right) const {
    using Signed = std::make_signed_t<T>;
    const bool added = (kind & kAdd) != 0;
    const bool is_given = kind < kAdd;
    const bool given = (operand & bit_of(flag)) != 0;
    const bool negative = static_cast<Signed>(outcome) < 0;
    const T left = added ? outcome - right : outcome + right;
    switch (flag) {
      case Flag::kCarry:
        return is_given ? given : (added ? outcome : left) < right;
      case Flag::kOverflow:
        if (is_given) return given;
        if (added) return static_cast<Signed>((left ^ outcome) & (right ^ outcome)) < 0;
        // Written so that "sign differs from overflow" cancels to a signed comparison.
        return (static_cast<Signed>(left) < static_cast<Signed>(right)) != negative;
      case Flag::kAdjust:
        return is_given ? given : ((added ? result : result + operand) & 15) < (operand & 15);
      case Flag::kSign:
        return negative != (is_given && given);
      case Flag::kZero:
        return kind >= kSubtract ? left == right : outcome == 0;
      case Flag::kParity:
        return (std::popcount(static_cast<std::uint8_t>(result)) % 2 == 0) != (is_given && given);
    }
    return false;
  }
};

}  // namespace cpu
