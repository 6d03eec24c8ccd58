// Small helpers for binary formats. The host is little-endian, like the guest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace emulator {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

template <typename T>
  requires std::is_trivially_copyable_v<T>
ByteView bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline ByteView text_bytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline void append(Bytes& to, ByteView more) {
  to.insert(to.end(), more.begin(), more.end());
}

// These two give nothing unless all that is asked for lies within `bytes`. Any values are safe.
inline std::optional<ByteView> slice(ByteView bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    return std::nullopt;
  }
  return bytes.subspan(offset, size);
}

template <typename T>
  requires std::is_trivially_copyable_v<T>
std::optional<T> read_at(ByteView bytes, std::uint64_t offset) {
  const auto source = slice(bytes, offset, sizeof(T));
  if (!source) {
    return std::nullopt;
  }
  T value;
  std::memcpy(&value, source->data(), sizeof value);
  return value;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace emulator
