// Guest addresses. Each space has its own type, so that they never mix silently.
#pragma once

#include <compare>
#include <cstdint>

namespace cpu {

inline constexpr unsigned kPageShift = 12;
inline constexpr std::uint64_t kPageSize = std::uint64_t{1} << kPageShift;

template <typename Space>
class Address {
 public:
  constexpr Address() = default;
  constexpr explicit Address(std::uint64_t value) : value_(value) {}

  constexpr std::uint64_t value() const { return value_; }
  constexpr Address page() const { return Address(value_ & ~(kPageSize - 1)); }
  constexpr std::uint64_t page_number() const { return value_ >> kPageShift; }
  constexpr std::uint64_t page_offset() const { return value_ & (kPageSize - 1); }

  constexpr Address operator+(std::uint64_t bytes) const { return Address(value_ + bytes); }
  constexpr Address operator-(std::uint64_t bytes) const { return Address(value_ - bytes); }
  constexpr std::uint64_t operator-(Address other) const { return value_ - other.value_; }
  constexpr auto operator<=>(const Address&) const = default;

 private:
  std::uint64_t value_ = 0;
};

// What instructions use, after segmentation.
using Virtual = Address<struct VirtualSpace>;
// What the memory gate sees, after paging and EPT.
using Physical = Address<struct PhysicalSpace>;

}  // namespace cpu
