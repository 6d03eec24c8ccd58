// Plain values and lists of them, as bytes for the disk cache. Only the build that wrote a record
// reads it, and only once its checksum holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "cpu-model/check.h"

namespace cpu {

class RecordWriter {
 public:
  template <typename T>
  void put(const T& value) {
    append(std::span(&value, 1));
  }
  template <typename List>
  void put_all(const List& list) {
    put(static_cast<std::uint32_t>(list.size()));
    append(std::span(list.data(), list.size()));
  }
  std::vector<std::byte> take() { return std::move(bytes_); }

 private:
  template <typename T>
  void append(std::span<const T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    const std::span<const std::byte> bytes = std::as_bytes(values);
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  }

  std::vector<std::byte> bytes_;
};

class RecordReader {
 public:
  explicit RecordReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }
  template <typename T>
  void get(T& value) {
    take(&value, sizeof value);
  }
  template <typename List>
  void get_all(List& list) {
    std::uint32_t count = 0;
    get(count);
    list.resize(count);
    take(list.data(), count * sizeof(*list.data()));
  }

 private:
  void take(void* to, std::size_t size) {
    check(size <= rest_.size(), "a record is read as it was written");
    if (size != 0) std::memcpy(to, rest_.data(), size);
    rest_ = rest_.subspan(size);
  }

  std::span<const std::byte> rest_;
};

}  // namespace cpu
