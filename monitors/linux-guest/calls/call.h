// A system call that is being decoded: its arguments, and the ways in which they name memory.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "sva/system_calls.h"

namespace monitors::linux_guest::calls {

using Direction = sva::Buffer::Direction;
inline constexpr Direction kIn = Direction::kToKernel;
inline constexpr Direction kOut = Direction::kFromKernel;
inline constexpr Direction kBoth = Direction::kBoth;

inline constexpr std::array kArgumentRegisters = {sva::kRdi, sva::kRsi, sva::kRdx,
                                                  sva::kR10, sva::kR8,  sva::kR9};

class Call {
 public:
  Call(const sva::GeneralRegisters& registers, const sva::CallConventions::Reader& reader)
      : registers_(registers), reader_(reader) {}

  std::uint64_t operator[](unsigned index) const {
    return registers_[kArgumentRegisters.at(index)];
  }
  // An argument of type int, whose upper half may hold anything.
  std::uint32_t word(unsigned index) const { return (*this)[index]; }
  sva::Virtual address(unsigned index) const { return sva::Virtual((*this)[index]); }
  sva::Virtual stack() const { return sva::Virtual(registers_[sva::kRsp]); }
  void show_arguments(unsigned count);
  void show(unsigned index, std::uint64_t value);

  // A null pointer names nothing, in each of these.
  void bytes(sva::Virtual first, std::uint64_t size, Direction direction);
  void text(sva::Virtual first);
  // An array of strings that ends with a null pointer.
  void texts(sva::Virtual array);
  // An array of iovec. Gives the sum of its lengths.
  std::uint64_t vector(sva::Virtual array, std::uint64_t count, Direction direction);
  // An output whose size is in a socklen_t, which the kernel then replaces.
  void sized_output(sva::Virtual first, sva::Virtual size);

  // Opens the structure to the kernel too.
  template <typename T>
  std::optional<T> structure(sva::Virtual first) {
    bytes(first, sizeof(T), kIn);
    T value{};
    return first != sva::Virtual() && read(first, std::as_writable_bytes(std::span(&value, 1)))
               ? std::optional(value)
               : std::nullopt;
  }

  sva::SystemCall result;

 private:
  bool read(sva::Virtual first, std::span<std::byte> data);

  const sva::GeneralRegisters& registers_;
  const sva::CallConventions::Reader& reader_;
  std::uint64_t text_bytes_ = 0;
};

}  // namespace monitors::linux_guest::calls
