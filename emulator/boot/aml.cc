#include "emulator/boot/aml.h"

#include <array>

#include "cpu-model/check.h"

namespace emulator::aml {
namespace {

Bytes byte(std::uint8_t value) {
  return {std::byte{value}};
}

template <typename T>
Bytes raw(const T& value) {
  const ByteView bytes = bytes_of(value);
  return {bytes.begin(), bytes.end()};
}

Bytes characters(std::string_view text) {
  const ByteView bytes = text_bytes(text);
  return {bytes.begin(), bytes.end()};
}

Bytes segment(std::string_view name) {
  cpu::check(name.size() == 4, "an AML name has four characters");
  return characters(name);
}

// Puts a PkgLength in front, which counts its own bytes too.
Bytes with_length(Terms terms) {
  const Bytes body = join(terms);
  if (body.size() + 1 < 0x40) {
    return join({byte(body.size() + 1), body});
  }
  const std::size_t length = body.size() + 3;
  cpu::check(length < 1U << 20, "an AML term is under a mebibyte");
  return join({byte(0x80 | (length & 0x0f)), raw<std::uint16_t>(length >> 4), body});
}

template <typename Word>
Bytes window(std::uint8_t tag, std::uint8_t space, std::uint8_t space_flags, Word first,
             Word last) {
  constexpr std::uint8_t kProducedAndFixed = 0x0c;
  const std::array<Word, 5> range = {0, first, last, 0, static_cast<Word>(last - first + 1)};
  return join({byte(tag), raw<std::uint16_t>(3 + sizeof range), byte(space),
               byte(kProducedAndFixed), byte(space_flags), raw(range)});
}

}  // namespace

Bytes join(Terms terms) {
  Bytes joined;
  for (const Bytes& term : terms) {
    append(joined, term);
  }
  return joined;
}

Bytes integer(std::uint32_t value) {
  return value <= 0xff ? join({byte(0x0a), byte(value)}) : join({byte(0x0c), raw(value)});
}

Bytes string(std::string_view text) {
  return join({byte(0x0d), characters(text), byte(0)});
}

Bytes pnp_id(std::uint16_t product) {
  constexpr std::uint32_t kPnp = 0xd041;
  return integer(kPnp | std::uint32_t{__builtin_bswap16(product)} << 16);
}

Bytes package(const std::vector<Bytes>& elements) {
  Bytes body = byte(elements.size());
  for (const Bytes& element : elements) {
    append(body, element);
  }
  return join({byte(0x12), with_length({body})});
}

Bytes reference(std::string_view name) {
  return segment(name);
}

Bytes empty_method(std::string_view name, std::uint8_t argument_count) {
  return join({byte(0x14), with_length({segment(name), byte(argument_count)})});
}

Bytes name(std::string_view name, const Bytes& value) {
  return join({byte(0x08), segment(name), value});
}

Bytes scope(std::string_view name, Terms body) {
  return join({byte(0x10), with_length({segment(name), join(body)})});
}

Bytes device(std::string_view name, Terms body) {
  return join({byte(0x5b), byte(0x82), with_length({segment(name), join(body)})});
}

Bytes resources(Terms descriptors) {
  const Bytes body = join({join(descriptors), byte(0x79), byte(0)});
  return join({byte(0x11), with_length({integer(body.size()), body})});
}

Bytes ports(std::uint16_t first, std::uint8_t count) {
  constexpr std::uint8_t kDecodesSixteenBits = 1;
  constexpr std::uint8_t kAlignment = 1;
  return join({byte(0x47), byte(kDecodesSixteenBits), raw(first), raw(first), byte(kAlignment),
               byte(count)});
}

Bytes irq(unsigned number) {
  return join({byte(0x22), raw<std::uint16_t>(1U << number)});
}

Bytes shared_level_irq(unsigned number) {
  constexpr std::uint8_t kShared = 0x10;
  return join({byte(0x23), raw<std::uint16_t>(1U << number), byte(kShared)});
}

Bytes bus_window(std::uint16_t first, std::uint16_t last) {
  return window(0x88, 2, 0, first, last);
}

Bytes port_window(std::uint16_t first, std::uint16_t last) {
  constexpr std::uint8_t kEntireRange = 3;
  return window(0x88, 1, kEntireRange, first, last);
}

Bytes memory_window(std::uint32_t first, std::uint32_t last) {
  constexpr std::uint8_t kReadWrite = 1;
  return window(0x87, 0, kReadWrite, first, last);
}

}  // namespace emulator::aml
