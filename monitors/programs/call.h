// A system call that is being decoded: its arguments, and the ways in which they name memory.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>

#include "sva/system_calls.h"

namespace monitors::calls {

using Direction = sva::Buffer::Direction;
inline constexpr Direction kIn = Direction::kToKernel;
inline constexpr Direction kOut = Direction::kFromKernel;
inline constexpr Direction kBoth = Direction::kBoth;

inline constexpr std::uint64_t kUserEnd = sva::kUserHalf.size;

inline constexpr std::array kArgumentRegisters = {sva::kRdi, sva::kRsi, sva::kRdx,
                                                  sva::kR10, sva::kR8,  sva::kR9};

constexpr std::uint64_t whole_pages(std::uint64_t size) {
  return (size + sva::kPageSize - 1) / sva::kPageSize * sva::kPageSize;
}

// Nothing where the kernel would refuse them, so that the program loses nothing to a failed call.
std::optional<sva::VirtualRange> pages_of(sva::Virtual first, std::uint64_t size);

constexpr std::uint32_t flag_if(bool condition, sva::CallEffect::Flag flag) {
  return condition ? flag : 0U;
}

class Call {
 public:
  // An indirect call has its number where the first argument would be.
  Call(sva::SystemCall& into, const sva::GeneralRegisters& registers,
       const sva::CallConventions::Reader& reader, bool is_indirect = false)
      : result(into), registers_(registers), reader_(reader), skipped_(is_indirect ? 1 : 0) {}

  // Those past the registers lie on the stack, and are zero until they have been shown.
  std::uint64_t operator[](unsigned index) const {
    index += skipped_;
    return index < kArgumentRegisters.size() ? registers_[kArgumentRegisters[index]]
                                             : on_stack_.at(index - kArgumentRegisters.size());
  }
  // An argument of type int, whose upper half may hold anything.
  std::uint32_t word(unsigned index) const { return (*this)[index]; }
  sva::Virtual address(unsigned index) const { return sva::Virtual((*this)[index]); }
  sva::Virtual stack() const { return sva::Virtual(registers_[sva::kRsp]); }
  void show_arguments(unsigned count);
  void show_registers() { show_arguments(kArgumentRegisters.size() - skipped_); }
  // Of an argument in a register.
  void show(unsigned index, std::uint64_t value);

  // A null pointer names nothing, in each of these.
  void bytes(sva::Virtual first, std::uint64_t size, Direction direction);
  void text(sva::Virtual first);
  // A word in which the kernel may leave only such a value.
  void bounded_word(sva::Virtual place, std::uint64_t size, std::uint64_t largest,
                    std::uint64_t least = 0);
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

  // The kernel is to see another call in its place.
  void show_instead(std::uint64_t number, std::initializer_list<std::uint64_t> arguments);

  // Opens nothing, and leaves the call complete if it fails.
  bool peek(sva::Virtual first, std::span<std::byte> data) const { return reader_(first, data); }

  sva::SystemCall& result;

 private:
  void show_stack(std::size_t count);
  bool read(sva::Virtual first, std::span<std::byte> data);

  const sva::GeneralRegisters& registers_;
  const sva::CallConventions::Reader& reader_;
  unsigned skipped_;
  std::array<std::uint64_t, 2> on_stack_ = {};
  std::uint64_t text_bytes_ = 0;
};

}  // namespace monitors::calls
