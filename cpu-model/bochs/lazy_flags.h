// Stands in for Bochs's lazy_flags.h: the names that its instruction functions use, over our own
// way of storing the flags.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu-model/core/lazy_flags.h"

#ifdef SVA_BITCODE
// The JIT gives each call a body once it can see whether the kind is a constant.
extern "C" [[gnu::const]] bool sva_flag(cpu::Flag flag, std::uint64_t result, std::uint64_t operand,
                                        std::uint32_t kind) noexcept;
#endif

#define SVA_FLAG_ACCESSORS(name, value, setter) \
  unsigned get_##name() const {                 \
    return value;                               \
  }                                             \
  unsigned getB_##name() const {                \
    return value;                               \
  }                                             \
  void set_##name(bool on) {                    \
    setter;                                     \
  }                                             \
  void clear_##name() {                         \
    set_##name(false);                          \
  }                                             \
  void assert_##name() {                        \
    set_##name(true);                           \
  }

struct bx_lazyflags_entry : cpu::LazyFlags {
  using Flag = cpu::Flag;

  SVA_FLAG_ACCESSORS(CF, read(Flag::kCarry), write(Flag::kCarry, on))
  SVA_FLAG_ACCESSORS(OF, read(Flag::kOverflow), write(Flag::kOverflow, on))
  SVA_FLAG_ACCESSORS(AF, read(Flag::kAdjust), write(Flag::kAdjust, on))
  SVA_FLAG_ACCESSORS(SF, read(Flag::kSign), write(Flag::kSign, on))
  SVA_FLAG_ACCESSORS(PF, read(Flag::kParity), write(Flag::kParity, on))
  SVA_FLAG_ACCESSORS(ZF, read(Flag::kZero), write_zero(on))

  void set_flags_OxxxxC(std::uint32_t overflow, std::uint32_t carry) {
    keep_given_except(bit_of(Flag::kOverflow) | bit_of(Flag::kCarry));
    operand |= bit_of(Flag::kOverflow, overflow & 1) | bit_of(Flag::kCarry, carry & 1);
  }
  void assert_flags_OxxxxC() { set_flags_OxxxxC(1, 1); }

  template <typename T>
  void logic(T outcome) {
    assign(outcome, 0, kGiven);
  }

  // ADC and SBB come here too, so the short form is for when the compiler sees that no carry came
  // in.
  template <typename T>
  [[gnu::always_inline]] void add(T left, T right, T sum) {
    const bool plain = static_cast<T>(left + right) == sum;
    if (__builtin_constant_p(plain) && plain) {
      assign(sum, right, kAdd);
    } else {
      from_carries<T>(add_carries(left, right, sum), sum);
    }
  }

  template <typename T>
  [[gnu::always_inline]] void subtract(T left, T right, T difference) {
    const bool plain = static_cast<T>(left - right) == difference;
    if (__builtin_constant_p(plain) && plain) {
      assign(difference, right, kSubtract);
    } else {
      from_carries<T>(add_carries(difference, right, left), difference);
    }
  }

  // INC and DEC leave the carry flag alone.
  template <typename T>
  void step(T carries, T outcome) {
    const bool carry = read(Flag::kCarry);
    from_carries(carries, outcome);
    operand = (operand & ~bit_of(Flag::kCarry)) | bit_of(Flag::kCarry, carry);
  }

  // The carry out of each bit of an addition. A subtraction borrows where its inverse carries.
  template <typename T>
  static T add_carries(T left, T right, T sum) {
    return (left & right) | ((left ^ right) & ~sum);
  }

 private:
  [[gnu::always_inline]] bool read(Flag flag) const {
#ifdef SVA_BITCODE
    return sva_flag(flag, result, operand, kind);
#else
    return compute(flag);
#endif
  }

  template <typename T>
  void assign(T outcome, std::uint64_t second, std::uint32_t operation) {
    result = outcome;
    operand = second;
    kind = operation | kWidth<T>;
  }

  template <typename T>
  void from_carries(T carries, T outcome) {
    const unsigned top_two = carries >> ((8 * sizeof(T)) - 2);
    assign(outcome,
           bit_of(Flag::kCarry, top_two >> 1) | bit_of(Flag::kOverflow, (top_two + 1) & 2) |
               bit_of(Flag::kAdjust, carries & 8),
           kGiven);
  }

  // Turns to the given form without changing any flag, but leaves the bits of `dropped` clear.
  [[gnu::always_inline]] void keep_given_except(std::uint64_t dropped) {
    const std::uint64_t inversions = bit_of(Flag::kSign) | bit_of(Flag::kParity);
    operand =
        (bit_of(Flag::kCarry, read(Flag::kCarry)) | bit_of(Flag::kOverflow, read(Flag::kOverflow)) |
         bit_of(Flag::kAdjust, read(Flag::kAdjust)) | (kind < kAdd ? operand & inversions : 0)) &
        ~dropped;
    kind &= kUnusedBits;
  }

  // With its bit clear, a flag reads as false, or as what the result says.
  [[gnu::always_inline]] void write(Flag flag, bool on) {
    keep_given_except(bit_of(flag));
    operand |= bit_of(flag, read(flag) != on);
  }

  [[gnu::always_inline]] void write_zero(bool on) {
    constexpr std::uint64_t kPositiveWithEvenParity = 3;
    const std::uint64_t inversions =
        bit_of(Flag::kSign, read(Flag::kSign)) | bit_of(Flag::kParity, !read(Flag::kParity));
    keep_given_except(bit_of(Flag::kSign) | bit_of(Flag::kParity));
    assign<std::uint64_t>(on ? 0 : kPositiveWithEvenParity, operand | inversions, kGiven);
  }
};

#define ADD_COUT_VEC(left, right, sum) bx_lazyflags_entry::add_carries(left, right, sum)
#define GET_ADD_OVERFLOW(left, right, sum, sign) ((sign) & ~((left) ^ (right)) & ((left) ^ (sum)))

#define SVA_LOGIC(T, outcome) (this->oszapc.logic<T>(outcome))
#define SVA_ADD(T, ...) (this->oszapc.add<T>(__VA_ARGS__))
#define SVA_SUB(T, ...) (this->oszapc.subtract<T>(__VA_ARGS__))
#define SVA_INC(T, left, right, sum) \
  (this->oszapc.step<T>(bx_lazyflags_entry::add_carries<T>(left, right, sum), sum))
#define SVA_DEC(T, left, right, difference) \
  (this->oszapc.step<T>(bx_lazyflags_entry::add_carries<T>(difference, right, left), difference))
#define SVA_LOGIC_KEEPING_PARITY(T, outcome) \
  {                                          \
    const bool parity = getB_PF();           \
    SVA_LOGIC(T, outcome);                   \
    set_PF(parity);                          \
  }

#define SET_FLAGS_OSZAPC_LOGIC_8(...) SVA_LOGIC(Bit8u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_LOGIC_16(...) SVA_LOGIC(Bit16u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_LOGIC_32(...) SVA_LOGIC(Bit32u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_LOGIC_64(...) SVA_LOGIC(Bit64u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_ADD_8(...) SVA_ADD(Bit8u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_ADD_16(...) SVA_ADD(Bit16u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_ADD_32(...) SVA_ADD(Bit32u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_ADD_64(...) SVA_ADD(Bit64u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_SUB_8(...) SVA_SUB(Bit8u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_SUB_16(...) SVA_SUB(Bit16u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_SUB_32(...) SVA_SUB(Bit32u, __VA_ARGS__)
#define SET_FLAGS_OSZAPC_SUB_64(...) SVA_SUB(Bit64u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_ADD_8(...) SVA_INC(Bit8u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_ADD_16(...) SVA_INC(Bit16u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_ADD_32(...) SVA_INC(Bit32u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_ADD_64(...) SVA_INC(Bit64u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_SUB_8(...) SVA_DEC(Bit8u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_SUB_16(...) SVA_DEC(Bit16u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_SUB_32(...) SVA_DEC(Bit32u, __VA_ARGS__)
#define SET_FLAGS_OSZAP_SUB_64(...) SVA_DEC(Bit64u, __VA_ARGS__)
#define SET_FLAGS_OSZAxC_LOGIC_32(...) SVA_LOGIC_KEEPING_PARITY(Bit32u, __VA_ARGS__)
#define SET_FLAGS_OSZAxC_LOGIC_64(...) SVA_LOGIC_KEEPING_PARITY(Bit64u, __VA_ARGS__)
