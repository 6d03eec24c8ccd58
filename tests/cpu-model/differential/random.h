// Seeded choices, which favour the values at which arithmetic goes wrong.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <random>

namespace differential {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  unsigned below(std::size_t limit) { return bits() % limit; }
  bool one_in(unsigned odds) { return below(odds) == 0; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  std::uint64_t integer() {
    const unsigned kind = below(8);
    if (kind < 4) return bits();
    const std::uint64_t nudge = std::uint64_t{below(3)} - 1;
    if (kind == 4) return nudge;
    if (kind == 5) return below(70);
    return (std::uint64_t{1} << pick({7, 8, 15, 16, 31, 32, 63})) + nudge;
  }

  // One double, or two floats.
  std::uint64_t floating() {
    if (one_in(2)) return std::bit_cast<std::uint64_t>(real<double>());
    const std::uint64_t high = std::bit_cast<std::uint32_t>(real<float>());
    return high << 32 | std::bit_cast<std::uint32_t>(real<float>());
  }

 private:
  template <typename T>
  T real() {
    using Limits = std::numeric_limits<T>;
    const T ordinary = static_cast<T>(below(2000));
    const T value =
        one_in(4) ? pick<T>({0, 1, 0x1p31, 0x1p63, Limits::infinity(), Limits::max(), Limits::min(),
                             Limits::denorm_min(), Limits::quiet_NaN(), Limits::signaling_NaN()})
                  : ordinary / pick<T>({1, 2, 7});
    return one_in(2) ? value : -value;
  }

  std::mt19937_64 engine_;
};

}  // namespace differential
